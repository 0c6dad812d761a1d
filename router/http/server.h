/* server.h: the router's HTTP face: OpenAI's routes, the probes and the metrics. */
#ifndef ROUTER_HTTP_SERVER_H
#define ROUTER_HTTP_SERVER_H

#include <event2/event.h>

#include "base/address.h"
#include "base/options.h"
#include "router/cluster/cluster.h"

typedef struct http_server http_server;

/* Must outlive the server. */
typedef struct {
    const char *model;             /* As the user typed it. */
    const char *folder;            /* Its tokenizer, chat template and configs. */
    option_list names;             /* At least one; replies use the first. */
    option_list api_keys;          /* None: every route is open. */
    const char *chat_template;     /* A file to use instead of the checkpoint's, or NULL. */
    const char *generation_config; /* "auto", "vllm", or a folder. */
} http_config;

/* Loads the tokenizer and the template, then listens. The process must ignore SIGPIPE. With
 * port 0, *at is changed to the address that was bound. */
status http_server_create(struct event_base *loop, const http_config *config, cluster *workers,
                          address *at, http_server **out);

/* Cancels whatever is still being answered, so the cluster must still exist. The loop must not
 * run again. */
void http_server_destroy(http_server *server);

#endif
