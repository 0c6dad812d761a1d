/* members.h: the workers' side of a cluster. A member is one link's worth of a worker: if the link
 * is lost and the worker dials again, it is a new member. */
#ifndef ROUTER_CLUSTER_MEMBERS_H
#define ROUTER_CLUSTER_MEMBERS_H

#include "router/cluster/cluster.h"

typedef struct cluster_member cluster_member;

/* Neither may call back into the cluster. */
typedef struct {
    void (*send)(void *link, const wire_message *message);
    void (*drop)(void *link); /* The worker has fallen silent. cluster_leave is to follow. */
} cluster_link_ops;

cluster_member *cluster_join(cluster *c, const cluster_link_ops *ops, void *link);
void cluster_receive(cluster_member *member, const wire_message *message, uint64_t now_ns);

/* Frees the member. Its requests go on elsewhere. */
void cluster_leave(cluster_member *member, uint64_t now_ns);

#endif
