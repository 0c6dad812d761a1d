/* sim */
#include "base/subcommand.h"
#include "tests/sim/commands.h"

static const subcommand commands[] = {
    {"seeds", sim_seeds, "Run small clusters through seeded faults, and check what they do."},
    {"replay", sim_replay, "Replay recorded traffic on H100s, and say what the caches saved."},
    {"placement", sim_placement, "Time the placing of a request among many workers."},
    {0},
};

static const subcommand_program sim = {
    .name = "sim",
    .about = "Runs baton's state machines against a simulated clock, network and device.",
    .example = "sim seeds --first 7 --count 1 --trace",
    .commands = commands,
};

int main(int argc, char **argv)
{
    return subcommand_run(&sim, argc, argv);
}
