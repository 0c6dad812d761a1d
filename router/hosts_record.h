/* hosts_record.h: what passes between the `baton serve` of host 0 and those of the other hosts.
 *
 * Host 0 alone decides when a worker starts and when the server has ended. Each other host starts
 * its ranks of a worker when told to, and reports when they have ended. The ranks have links of
 * their own, which cannot tell a worker that will be started again from one that will not. */
#ifndef ROUTER_HOSTS_RECORD_H
#define ROUTER_HOSTS_RECORD_H

#include "router/serve_options.h"
#include "wire/link.h"

typedef enum {
    /* To host 0. */
    HOSTS_HELLO,   /* Answered with WIRE_REJECT, or with HOSTS_STARTED for each worker that runs. */
    HOSTS_ENDED,   /* This host's ranks of a worker. */
    HOSTS_LEAVING, /* Answered with HOSTS_OVER when no request needs the ranks. */
    /* From it. */
    HOSTS_STARTED,
    HOSTS_OVER,
} hosts_kind;

/* It travels as it lies, in a WIRE_RANK whose topic is the kind. */
typedef struct {
    uint64_t id; /* Of a hello, as are the next two. Drawn at the sender's start. */
    char roster[256];
    uint32_t host;
    uint32_t worker; /* Its place among the seats. */
    int32_t pid;     /* Of its rank 0, which tells one life from the next. */
    int32_t exit_status;
} hosts_record;

/* Where they meet, given where the first worker's ranks do. */
address hosts_address(const address *master);

/* The flags that decide the list of workers, spelled in one way. */
void hosts_write_roster(const serve_options *options, hosts_record *hello);

void hosts_send(wire_link *link, hosts_kind kind, const hosts_record *record);

/* False if the message is no record, or is of a worker beyond so many. */
bool hosts_read(const wire_message *message, uint32_t worker_count, hosts_record *out);

#endif
