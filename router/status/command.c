/* baton status */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/options.h"
#include "router/commands.h"
#include "router/status/fetch.h"
#include "router/status/report.h"

typedef struct {
    const char *url, *api_key;
    bool json;
    overview_target target;
} settings;

#define FIELD(name) .offset = offsetof(settings, name)

static const option flags[] = {
    {"api-key", "KEY", NULL,
     "The router's key, if it has one. VLLM_API_KEY gives it without showing it in `ps`.",
     OPTION_TEXT, FIELD(api_key)},
    {"json", NULL, NULL, "Print the router's /cluster, with every field and pair.", OPTION_SWITCH,
     FIELD(json)},
    {"timeout", "SECONDS", "10", "Give up after so long.", OPTION_SECONDS,
     FIELD(target.timeout_ns)},
    {0},
};

/* Blanks round a key count for as little here as they do to the router. */
static status take_key(const char *key, buffer *out)
{
    size_t size = strlen(key);
    while (size > 0 && isspace((unsigned char)key[size - 1]))
        size--;
    for (size_t i = 0; i < size; i++) {
        if (out->size == 0 && isspace((unsigned char)key[i]))
            continue;
        if (iscntrl((unsigned char)key[i]))
            return FAIL(STATUS_INVALID, "the API key holds a line break or another control "
                                        "character; give one key, on one line");
        buffer_putc(out, key[i]);
    }
    return STATUS_OK;
}

static status settle(settings *s)
{
    TRY(overview_url_parse(s->url, &s->target.url));
    const char *key = s->api_key ? s->api_key : getenv("VLLM_API_KEY");
    return take_key(key ? key : "", &s->target.api_key);
}

static status show(const settings *s)
{
    buffer body = {0}, out = {0};
    cJSON *view = NULL;
    status result = overview_fetch(&s->target, &body, &view);
    if (result == STATUS_OK) {
        if (s->json)
            overview_write_json(body.data, body.size, &out);
        else
            overview_write(view, &out);
        if (fputs(out.data, stdout) == EOF || fflush(stdout) == EOF)
            result = FAIL(STATUS_SYSTEM, "cannot write the output: %s", strerror(errno));
    }
    cJSON_Delete(view);
    buffer_free(&body);
    buffer_free(&out);
    return result;
}

int command_status(int argc, char **argv)
{
    settings s = {0};
    const option_command command = {
        .usage = "baton status [URL] [FLAG...]",
        .about = "Shows a router's workers, pairs, queue and cache use. URL may also be HOST:PORT, "
                 "HOST or PORT. By default it is where `baton serve` listens by default.",
        .operand = &s.url,
        .groups = &(option_group){.title = "Flags", .options = flags, .target = &s},
        .group_count = 1,
    };
    int exit_status = EXIT_SUCCESS;
    if (!options_parse(&command, argc, argv, &exit_status))
        return exit_status;

    if (settle(&s) != STATUS_OK) {
        exit_status = options_refuse(&command);
    } else if (show(&s) != STATUS_OK) {
        log_error("%s", status_message());
        exit_status = EXIT_FAILURE;
    }
    overview_url_free(&s.target.url);
    buffer_free(&s.target.api_key);
    return exit_status;
}
