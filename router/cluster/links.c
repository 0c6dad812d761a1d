#include "router/cluster/links.h"

#include "base/clock.h"
#include "router/cluster/members.h"

static void send_message(void *link, const wire_message *message)
{
    wire_send(link, message);
}

static void drop_link(void *link)
{
    wire_drop(link);
}

static void *on_opened(void *c, wire_link *link)
{
    static const cluster_link_ops ops = {send_message, drop_link};
    return cluster_join(c, &ops, link);
}

static void on_received(void *member, const wire_message *message)
{
    cluster_receive(member, message, clock_now_ns());
}

static void on_lost(void *member)
{
    cluster_leave(member, clock_now_ns());
}

status cluster_listen(cluster *c, struct event_base *loop, address *at, const wire_key *key,
                      wire_endpoint **out)
{
    static const wire_handlers handlers = {on_opened, on_received, on_lost};
    return wire_listen(loop, at, key, &handlers, c, out);
}
