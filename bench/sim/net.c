/* Connections, for control links and pairs alike: as TCP, they deliver in order or are lost, and
 * each end learns of a loss in its own time. */
#include <string.h>
#include <xxhash.h>

#include "bench/sim/model.h"
#include "bench/sim/state.h"

#define FIRST_REDIAL_NS (20 * NS_PER_MS)
#define LAST_REDIAL_NS (640 * NS_PER_MS)

typedef struct {
    size_t size;
    char bytes[];
} packet;

/* The handler runs at the peer, after all that was sent before. */
static void deliver(const sim_end *from, uint64_t wait_ns, sim_handler *handler, packet *load)
{
    sim_world *world = from->process->world;
    const sim_costs *costs = &world->config.costs;
    sim_end *to = from->peer;
    uint64_t travel_ns = wait_ns + costs->latency_ns + sim_draw_ns(world, costs->jitter_ns);
    to->due_ns = MAX(to->due_ns, world->now_ns + travel_ns);
    sim_schedule(to->process, to->due_ns - world->now_ns, handler, to, load);
}

/* Opening */

static void open_end(sim_end *end, sim_process *p, sim_end *peer)
{
    end->process = p;
    end->peer = peer;
    end->is_open = true;
    LIST_INSERT_HEAD(&p->ends, end, link);
}

static void on_opened(void *user, void *load)
{
    (void)load;
    sim_end *end = user;
    end->is_known = end->is_open;
    if (end->is_open)
        end->ops->opened(end);
}

static bool is_cut_off(const sim_process *a, const sim_process *b)
{
    const sim_world *world = a->world;
    return world->now_ns < world->heals_ns &&
           (world->cut_places >> a->place ^ world->cut_places >> b->place) & 1;
}

bool sim_can_reach(const sim_process *from, const sim_process *to)
{
    return !to->is_dead && to->continues_ns <= to->world->now_ns && !is_cut_off(from, to);
}

void sim_connect(sim_process *from, sim_end *near, sim_process *to, sim_end *far)
{
    open_end(near, from, far);
    open_end(far, to, near);
    near->is_known = true;
    deliver(near, 0, on_opened, NULL);
}

uint64_t sim_next_redial_ns(uint64_t last_ns)
{
    return MIN(MAX(2 * last_ns, FIRST_REDIAL_NS), LAST_REDIAL_NS);
}

/* Sending */

static void on_arrived(void *user, void *load)
{
    sim_end *end = user;
    packet *p = load;
    if (end->is_open)
        end->ops->received(end, p->bytes, p->size);
}

void sim_send(sim_end *end, const void *bytes, size_t size, uint64_t wait_ns)
{
    if (!end->is_open || end->is_severed)
        return;
    packet *p = mem_alloc(1, sizeof *p + size);
    p->size = size;
    memcpy(p->bytes, bytes, size);
    deliver(end, wait_ns, on_arrived, p);
}

/* A reader that has to wait for a core then finds all that has come meanwhile. */
static uint64_t draw_wake_ns(const sim_end *reader)
{
    sim_world *world = reader->process->world;
    const uint64_t most_ns = world->config.costs.wake_ns;
    return most_ns && reader->due_ns <= world->now_ns ? sim_draw_ns(world, most_ns) : 0;
}

void sim_send_message(sim_end *end, const wire_message *message)
{
    buffer *encoded = &end->process->world->encoded;
    wire_encode(message, encoded);
    sim_send(end, encoded->data, encoded->size, draw_wake_ns(end->peer));
    buffer_truncate(encoded, 0);
}

void sim_read_message(sim_end *end, const void *bytes, size_t size,
                      void (*handler)(sim_link *link, const wire_message *message))
{
    sim_world *world = end->process->world;
    world->digest = sim_mix(world->digest, XXH3_64bits_withSeed(bytes, size, world->now_ns));
    arena memory = {0};
    size_t offset = 0;
    wire_message message;
    if (wire_decode(bytes, size, &offset, &memory, &message) != STATUS_OK)
        sim_fail(world, "bad message", "%s", status_message());
    SIM_EXAMINE(world, delivered, end->peer->process, &message);
    handler(end->user, &message);
    arena_free(&memory);
}

/* Closing */

static void on_lost(void *user, void *load)
{
    (void)load;
    sim_end *end = user;
    if (!end->is_open)
        return;
    sim_hang_up(end);
    if (end->is_known)
        end->ops->lost(end);
}

void sim_hang_up(sim_end *end)
{
    end->is_open = false;
    LIST_REMOVE(end, link);
    if (!end->is_severed)
        deliver(end, 0, on_lost, NULL);
}

void sim_lose(sim_end *end, uint64_t delay_ns)
{
    sim_schedule(end->process, delay_ns, on_lost, end, NULL);
}
