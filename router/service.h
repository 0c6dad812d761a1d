/* service.h: the running router, which `baton router` and `baton serve` share: its flags, and the
 * wiring of its event loop, cluster and HTTP server. */
#ifndef ROUTER_SERVICE_H
#define ROUTER_SERVICE_H

#include "router/cluster/links.h"
#include "router/http/server.h"

typedef struct {
    const char *host, *cluster_listen, *key_file, *revision;
    uint32_t port;
    http_config http;
    cluster_config cluster;
    /* The rest is from service_check_options. */
    address http_at, cluster_at;
    wire_key key; /* With a key_file, as is the next. */
    int key_fd;   /* A copy of that file, which children inherit. */
} service_options;

/* Both fill a service_options. The command parses MODEL into http.model. */
extern const option service_http_options[];
extern const option service_cluster_options[];

/* Resolves the addresses, loads the key and fills in the defaults. A failure is the command line's.
 */
status service_check_options(service_options *options);

/* Starts zeroed. */
typedef struct {
    struct event_base *loop;
    bool was_healthy;
    /* The rest is private. */
    service_options *options;
    char *folder;
    struct event *signals[2];
    cluster *cluster;
    struct event *tick;
    wire_endpoint *links;
    http_server *http;
    bool stopping;
    int exit_status;
} service;

/* The quick half of starting: finds the model's small files, takes SIGINT and SIGTERM over, and
 * listens for workers. options->cluster_at becomes the address that was bound. */
status service_open(service *s, service_options *options);

/* Loads the tokenizer, and serves until a signal or service_stop. */
status service_run(service *s);
void service_stop(service *s, int exit_status);

/* Takes the result of the calls above, however far they got. Logs it if it is a failure, ends the
 * open requests with an error, and returns the program's exit status. */
int service_close(service *s, status result);

#endif
