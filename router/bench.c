/* baton bench and baton plan, which baton-bench carries out. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/mem.h"
#include "router/commands.h"
#include "router/programs.h"

/* Returns only if it fails. */
static int hand_over(char **argv)
{
    char *path;
    if (programs_find("baton-bench", &path) != STATUS_OK) {
        log_error("%s", status_message());
        return EXIT_FAILURE;
    }
    execv(path, argv);
    log_error("cannot run %s: %s", path, strerror(errno));
    free(path);
    return EXIT_FAILURE;
}

int command_bench(int argc, char **argv)
{
    (void)argc;
    argv[0] = "baton-bench";
    return hand_over(argv);
}

int command_plan(int argc, char **argv)
{
    char **words = mem_alloc(argc + 2, sizeof *words);
    words[0] = "baton";
    memcpy(words + 1, argv, argc * sizeof *argv);
    int exit_status = hand_over(words);
    free(words);
    return exit_status;
}
