/* baton-bench */
#include "base/subcommand.h"
#include "bench/commands.h"

static const subcommand commands[] = {
    {"kernels", bench_kernels, "Time the CPU kernels, as shares of this machine's peak."},
    {0},
};

static const subcommand_program bench = {
    .name = "baton-bench",
    .about = "Measures baton's parts on this machine.",
    .example = "baton-bench kernels",
    .commands = commands,
};

int main(int argc, char **argv)
{
    return subcommand_run(&bench, argc, argv);
}
