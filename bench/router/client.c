#include "bench/router/client.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "bench/serve/reply.h"

enum { EVENTS_TO_FIRST_TOKEN = 2 }; /* A chat opens with the role. */

status front_connect(const address *to, int window_bytes, int *fd)
{
    int made = socket(to->storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (made < 0)
        return FAIL(STATUS_SYSTEM, "cannot make a socket: %s", strerror(errno));
    struct timeval patience = {.tv_sec = FRONT_SILENCE_S};
    setsockopt(made, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (window_bytes)
        setsockopt(made, SOL_SOCKET, SO_RCVBUF, &window_bytes, sizeof window_bytes);
    if (connect(made, (const struct sockaddr *)&to->storage, to->size) != 0) {
        status_set_message("cannot connect to %s: %s", to->text, strerror(errno));
        close(made);
        return STATUS_SYSTEM;
    }
    *fd = made;
    return STATUS_OK;
}

uint32_t front_count_events(const char *bytes, size_t size, char *last)
{
    uint32_t count = 0;
    for (const char *at = bytes; (at = memchr(at, '\n', bytes + size - at)); at++)
        count += (at > bytes ? at[-1] : *last) == '\n';
    *last = bytes[size - 1];
    return count;
}

static status explain(const char *reply)
{
    const char *body = strchrnul(reply, '{');
    buffer why = {0};
    load_quote_error(body, strcspn(body, "\n"), &why);
    status_set_message("the router refused a chat: %s", buffer_text(&why));
    buffer_free(&why);
    return STATUS_SYSTEM;
}

status front_ask(int fd, uint32_t max_tokens, bool logprobs)
{
    char body[256], text[8192];
    int size = snprintf(body, sizeof body,
                        "{\"messages\":[{\"role\":\"user\",\"content\":\"Why is the sky blue by "
                        "day, and red in the evening?\"}],\"stream\":true,\"max_tokens\":%u%s}",
                        max_tokens, logprobs ? ",\"logprobs\":true,\"top_logprobs\":20" : "");
    size = snprintf(text, sizeof text,
                    "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
                    "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
                    size, body);
    if (send(fd, text, size, MSG_NOSIGNAL) != size)
        return FAIL(STATUS_SYSTEM, "cannot send a request: %s", strerror(errno));

    char last = 0;
    for (uint32_t count = 0; count < EVENTS_TO_FIRST_TOKEN;) {
        ssize_t got = TEMP_FAILURE_RETRY(recv(fd, text, sizeof text - 1, 0));
        if (got <= 0)
            return FAIL(STATUS_SYSTEM, "a request got no first token");
        text[got] = '\0';
        if (strstr(text, "{\"error\":"))
            return explain(text);
        count += front_count_events(text, got, &last);
    }
    return STATUS_OK;
}
