/* baton bench */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "router/commands.h"
#include "router/programs.h"

int command_bench(int argc, char **argv)
{
    (void)argc;
    char *path;
    if (programs_find("baton-bench", &path) != STATUS_OK) {
        log_error("%s", status_message());
        return EXIT_FAILURE;
    }
    argv[0] = path;
    execv(path, argv);
    log_error("cannot run %s: %s", path, strerror(errno));
    free(path);
    return EXIT_FAILURE;
}
