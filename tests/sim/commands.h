/* commands.h: the simulator's subcommands. */
#ifndef TESTS_SIM_COMMANDS_H
#define TESTS_SIM_COMMANDS_H

int sim_seeds(int argc, char **argv);
int sim_replay(int argc, char **argv);
int sim_placement(int argc, char **argv);

#endif
