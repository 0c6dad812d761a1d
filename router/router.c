/* baton router */
#include "base/mem.h"
#include "router/commands.h"
#include "router/service.h"

int command_router(int argc, char **argv)
{
    service_options options = {0};
    const option_group groups[] = {
        {.title = "HTTP", .options = service_http_options, .target = &options},
        {.title = "Cluster", .options = service_cluster_options, .target = &options},
    };
    const option_command command = {
        .usage = "baton router MODEL --cluster-listen HOST:PORT [FLAG...]",
        .about = "Serves OpenAI's API from the workers that join it. It reads no weights. Start "
                 "decoded and prefilld, before or after it, with --router HOST:PORT.",
        .model = &options.http.model,
        .groups = groups,
        .group_count = COUNT_OF(groups),
    };
    int exit_status;
    if (!options_parse(&command, argc, argv, &exit_status))
        return exit_status;
    if (service_check_options(&options) != STATUS_OK)
        return options_refuse(&command);

    service s = {0};
    status result = service_open(&s, &options);
    if (result == STATUS_OK)
        result = service_gather(&s);
    if (result == STATUS_OK)
        result = service_run(&s);
    return service_close(&s, result);
}
