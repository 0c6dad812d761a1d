/* A prefill worker's role: the prefiller, and the sending end of its pairs, as in prefill/. */
#include <string.h>

#include "bench/sim/model.h"
#include "bench/sim/state.h"

static uint64_t now_ns(const sim_worker *w)
{
    return w->process.world->now_ns;
}

/* Pairs */

static void report(const sim_pair *pair, uint32_t routers)
{
    wire_message paired = {WIRE_PAIRED, .paired.decode = pair->decode->process.serial};
    if (pair->outlet) {
        paired.paired.ready = true;
        paired.paired.transport = "tcp";
        paired.paired.bytes_per_s = pair->outlet->bytes_per_s;
    }
    for (uint32_t router = 0; router < SIM_MAX_ROUTERS; router++)
        if (routers >> router & 1)
            sim_worker_send(pair->prefill, router, &paired);
}

static sim_handler on_dial;

static void dial(sim_pair *pair)
{
    pair->redial_ns = sim_next_redial_ns(pair->redial_ns);
    if (!pair->is_dialling)
        sim_schedule(&pair->prefill->process, pair->redial_ns, on_dial, pair, NULL);
    pair->is_dialling = true;
}

static void break_pair(sim_pair *pair)
{
    sim_worker *w = pair->prefill;
    pair->outlet = NULL;
    report(pair, pair->routers);
    prefiller_on_pair_broken(w->prefiller, pair->decode->process.serial, WIRE_FAULT_LOST,
                             now_ns(w));
    sim_worker_wake(w);
}

static void on_lost(sim_end *end)
{
    sim_pair *pair = ((sim_route *)end->user)->pair;
    break_pair(pair);
    dial(pair);
}

static void on_credit(sim_end *end, void *bytes, size_t size)
{
    (void)bytes, (void)size;
    sim_route *route = end->user;
    sim_worker *w = route->pair->prefill;
    route->free_slots++;
    prefiller_on_writable(w->prefiller, now_ns(w));
    sim_worker_wake(w);
}

static void on_dial(void *user, void *load)
{
    (void)load;
    static const sim_end_ops ops = {.received = on_credit, .lost = on_lost, .minds_stops = true};
    sim_pair *pair = user;
    sim_process *from = &pair->prefill->process, *to = &pair->decode->process;
    pair->is_dialling = false;
    if (!pair->routers)
        return;
    if (!sim_can_reach(from, to)) {
        dial(pair);
        return;
    }
    const sim_seat *near = pair->prefill->seat, *far = pair->decode->seat;
    sim_route *route = pair->outlet = arena_alloc(&from->world->memory, 1, sizeof *route);
    *route = (sim_route){.at_sender = {.ops = &ops, .user = route},
                         .at_receiver = {.ops = &sim_receiver_end_ops, .user = route},
                         .pair = pair,
                         .bytes_per_s = MIN(near->bytes_per_s, far->bytes_per_s)};
    const sim_costs *costs = &from->world->config.costs;
    if (costs->pair_bytes_per_s)
        route->bytes_per_s = costs->pair_bytes_per_s(costs->user, from->place, to->place);
    route->free_slots = route->slot_count = MIN(near->slot_count, far->slot_count);
    sim_connect(from, &route->at_sender, to, &route->at_receiver);
    pair->redial_ns = 0;
    report(pair, pair->routers);
}

static sim_pair *find_pair(const sim_worker *w, uint64_t decode)
{
    return decode < w->pair_limit ? w->pairs[decode] : NULL;
}

static sim_pair *add_pair(sim_worker *w, uint64_t decode)
{
    sim_world *world = w->process.world;
    if (decode >= w->pair_limit) {
        w->pairs = mem_resize(w->pairs, 2 * decode, sizeof *w->pairs);
        memset(w->pairs + w->pair_limit, 0, (2 * decode - w->pair_limit) * sizeof *w->pairs);
        w->pair_limit = 2 * decode;
    }
    sim_pair *pair = w->pairs[decode] = arena_alloc(&world->memory, 1, sizeof *pair);
    *pair = (sim_pair){.prefill = w, .decode = (sim_worker *)sim_process_find(world, decode)};
    return pair;
}

static void take_up(sim_worker *w, uint64_t decode, uint32_t router)
{
    sim_pair *pair = find_pair(w, decode);
    pair = pair ? pair : add_pair(w, decode);
    if (!pair->routers)
        dial(pair);
    pair->routers |= 1U << router;
    report(pair, 1U << router);
}

static void let_go(sim_pair *pair, uint32_t router)
{
    if (!pair || !(pair->routers >> router & 1))
        return;
    pair->routers &= ~(1U << router);
    if (pair->routers)
        return;
    if (pair->outlet && pair->outlet->at_sender.is_open)
        sim_hang_up(&pair->outlet->at_sender);
    break_pair(pair);
}

/* The prefiller's actions */

static sim_route *find_outlet(const sim_worker *w, uint64_t decode)
{
    const sim_pair *pair = find_pair(w, decode);
    return pair ? pair->outlet : NULL;
}

static uint32_t span_tokens(void *user, uint64_t decode)
{
    const sim_worker *w = user;
    size_t row_bytes = compute_kv_row_bytes(&w->process.world->config.kv);
    return find_outlet(w, decode) ? KVX_FRAME_BYTES / row_bytes : 0;
}

static bool post(void *user, uint64_t decode, const compute_kv_span *span, const kvx_label *label,
                 prefiller_job *job)
{
    sim_worker *w = user;
    sim_route *route = find_outlet(w, decode);
    if (!route || !route->free_slots) {
        sim_count(w->process.world, SIM_FULL_RING);
        return false;
    }
    route->free_slots--;
    sim_record *record = mem_alloc(1, sim_record_size(w->process.world, span->token_count));
    record->label = *label;
    sim_device_move(w, &(sim_move){.span = *span, .job = job, .route = route, .record = record});
    return true;
}

/* Returns when so many more bytes will have been sent. */
static uint64_t carry(const sim_route *route, uint64_t size_bytes)
{
    const sim_process *from = route->at_sender.process, *to = route->at_receiver.process;
    const sim_costs *costs = &from->world->config.costs;
    if (costs->carry)
        return costs->carry(costs->user, from->place, to->place, size_bytes);
    return MAX(route->idle_ns, from->world->now_ns) + size_bytes * NS_PER_S / route->bytes_per_s;
}

static void on_moved(sim_worker *w, const sim_move *move)
{
    const sim_world *world = w->process.world;
    const compute_kv_span *span = &move->span;
    sim_record *record = move->record;
    if (world->config.has_contents) {
        for (uint32_t i = 0; i < span->token_count; i++)
            record->rows[i] = *sim_device_cell(w, span->pages, span->layer, span->first_token + i);
        record->label.checksum =
            sim_model_checksum(record->rows, span->first_token, span->token_count);
    }
    sim_route *route = move->route;
    route->idle_ns =
        carry(route, (uint64_t)record->label.size_bytes * world->config.costs.byte_scale);
    sim_send(&route->at_sender, record, sim_record_size(world, span->token_count),
             route->idle_ns - world->now_ns);
    prefiller_on_packed(w->prefiller, move->job, world->now_ns);
}

static void send_note(void *w, uint64_t decode, const kvx_note *note)
{
    sim_route *route = find_outlet(w, decode);
    if (route)
        sim_send(&route->at_sender, &(sim_record){.is_note = true, .note = *note},
                 sizeof(sim_record), 0);
}

/* The role */

static void start(sim_worker *w)
{
    const prefiller_actions actions = {sim_worker_send, span_tokens, post, send_note, w};
    w->prefiller = prefiller_create(w->engine, &w->process.world->config.kv,
                                    prefiller_pair_tokens(&w->seat->engine), &actions);
}

static void stop(sim_worker *w)
{
    prefiller_destroy(w->prefiller);
    free(w->pairs);
}

static void on_message(sim_worker *w, uint32_t router, const wire_message *message)
{
    if (message->kind == WIRE_PAIR)
        take_up(w, message->pair.decode, router);
    else if (message->kind == WIRE_UNPAIR)
        let_go(find_pair(w, message->pair.decode), router);
    else
        prefiller_on_message(w->prefiller, router, message, now_ns(w));
}

static void on_router_lost(sim_worker *w, uint32_t router)
{
    prefiller_on_router_lost(w->prefiller, router, now_ns(w));
    for (uint32_t decode = 0; decode < w->pair_limit; decode++)
        let_go(w->pairs[decode], router);
}

static void on_event(sim_worker *w, const engine_event *event)
{
    prefiller_on_event(w->prefiller, event);
}

static void on_stored(sim_worker *w, uint32_t layer_count)
{
    prefiller_on_stored(w->prefiller, layer_count, now_ns(w));
}

static uint64_t waiting_work(void *w, uint32_t parity_tokens)
{
    return prefiller_waiting_work(((sim_worker *)w)->prefiller, parity_tokens);
}

const sim_role sim_prefill_role = {
    .start = start,
    .stop = stop,
    .received = on_message,
    .router_lost = on_router_lost,
    .event = on_event,
    .moved = on_moved,
    .stored = on_stored,
    .waiting_work = waiting_work,
};
