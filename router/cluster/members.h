/* members.h: the workers' side of a cluster. A member is one link's worth of a worker: if the link
 * is lost and the worker dials again, it is a new member. */
#ifndef ROUTER_CLUSTER_MEMBERS_H
#define ROUTER_CLUSTER_MEMBERS_H

#include "router/cluster/cluster.h"

typedef struct cluster_member cluster_member;

/* Must not call back into the cluster. */
typedef void cluster_sender(void *link, const wire_message *message);

cluster_member *cluster_join(cluster *c, cluster_sender *send, void *link);
void cluster_receive(cluster_member *member, const wire_message *message, uint64_t now_ns);

/* Frees the member. Its hand-offs are redone, and its streams end with an error. */
void cluster_leave(cluster_member *member, uint64_t now_ns);

#endif
