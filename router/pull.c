/* baton pull */
#include <stdio.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/options.h"
#include "hub/hub.h"
#include "router/commands.h"

static const option pull_options[] = {
    {"revision", "REV", NULL, "The branch, tag or commit. By default, main.", OPTION_TEXT,
     .offset = 0},
    {0},
};

int command_pull(int argc, char **argv)
{
    const char *model, *revision = NULL;
    const option_command command = {
        .usage = "baton pull MODEL [--revision REV]",
        .about = "Downloads a model into the Hugging Face cache, or brings it up to date, and "
                 "prints its folder. A download that was interrupted goes on where it stopped.",
        .model = &model,
        .groups = &(option_group){.title = "Flags", .options = pull_options, .target = &revision},
        .group_count = 1,
    };
    int exit_status;
    if (!options_parse(&command, argc, argv, &exit_status))
        return exit_status;

    char *folder;
    if (hub_pull(model, revision, &folder) != STATUS_OK) {
        log_error("%s", status_message());
        return EXIT_FAILURE;
    }
    puts(folder);
    free(folder);
    return EXIT_SUCCESS;
}
