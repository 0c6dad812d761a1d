/* A decode worker's role: the decoder, and the receiving end of its pairs, as in decode/. */
#include "base/log.h"
#include "bench/sim/model.h"
#include "bench/sim/state.h"

#define TICK_NS (100 * NS_PER_MS)

static uint64_t now_ns(const sim_worker *w)
{
    return w->process.world->now_ns;
}

/* Serial numbers lie too close together for the decoder, which would take them for ranks. */
static uint64_t id_of(uint64_t serial)
{
    return serial * 2 * WIRE_MAX_RANKS;
}

/* Frames */

static void give_credit(sim_route *route)
{
    if (route)
        sim_send(&route->at_receiver, "", 0, 0);
}

/* `slot` is the route that gets a credit for it, or NULL. */
static void take_frame(const sim_pair *pair, const sim_record *record, size_t size, sim_route *slot)
{
    sim_worker *w = pair->decode;
    const kvx_label *label = &record->label;
    uint32_t sender = pair->prefill->process.serial;
    sim_move move = {.route = slot};
    move.job = decoder_on_frame(w->decoder, 0, id_of(sender), label, now_ns(w), &move.span);
    log_line("hears", "prefill %u: frame grant=%u layer=%u tokens=%u+%u%s", sender,
             (unsigned)label->grant, label->layer, label->first_token, label->token_count,
             move.job ? "" : ", and turns it down");
    if (move.job) {
        move.record = mem_copy(record, 1, size);
        sim_device_move(w, &move);
    } else {
        sim_count(w->process.world, SIM_LATE_FRAME);
        give_credit(slot);
    }
}

static void on_moved(sim_worker *w, const sim_move *move)
{
    const compute_kv_span *span = &move->span;
    const sim_record *record = move->record;
    compute_kv_frame frame = {.span = *span};
    if (w->process.world->config.has_contents) {
        for (uint32_t i = 0; i < span->token_count; i++)
            *sim_device_cell(w, span->pages, span->layer, span->first_token + i) = record->rows[i];
        frame.checksum = sim_model_checksum(record->rows, span->first_token, span->token_count);
    }
    give_credit(move->route);
    decoder_on_unpacked(w->decoder, move->job, &record->label, &frame);
}

/* A real pair breaks sooner than lose or repeat a frame. The decoder must not depend on that. */
static void spoil_frame(sim_route *route, sim_record *record, size_t size)
{
    sim_process *p = route->at_receiver.process;
    dice *d = &p->world->dice;
    sim_happening fate = dice_between(d, SIM_FRAME_DROPPED, SIM_FRAME_DAMAGED);
    sim_note_fault(p->world, fate, p);
    if (fate == SIM_FRAME_DROPPED) {
        give_credit(route);
        return;
    }
    if (fate == SIM_FRAME_REPEATED)
        take_frame(route->pair, record, size, NULL);
    else
        record->rows[dice_below(d, record->label.token_count)] ^= UINT64_C(1) << dice_below(d, 64);
    take_frame(route->pair, record, size, route);
}

/* Pairs */

static void on_record(sim_end *end, void *bytes, size_t size)
{
    sim_world *world = end->process->world;
    sim_route *route = end->user;
    sim_record *record = bytes;
    if (record->is_note) {
        uint32_t sender = route->pair->prefill->process.serial;
        log_line("hears", "prefill %u: note grant=%u kind=%d", sender, (unsigned)record->note.grant,
                 record->note.kind);
        decoder_on_note(route->pair->decode->decoder, id_of(sender), &record->note, world->now_ns);
    } else if (world->now_ns < world->spoils_until_ns &&
               dice_one_in(&world->dice, world->spoil_odds)) {
        spoil_frame(route, record, size);
    } else {
        take_frame(route->pair, record, size, route);
    }
}

static void on_lost(sim_end *end)
{
    sim_pair *pair = ((sim_route *)end->user)->pair;
    pair->inlet = NULL;
    decoder_on_pair_broken(pair->decode->decoder, id_of(pair->prefill->process.serial),
                           WIRE_FAULT_LOST);
}

/* A sender may see a break first. Its old connection gives way to the new one. */
static void on_opened(sim_end *end)
{
    sim_route *route = end->user, *old = route->pair->inlet;
    if (old) {
        sim_hang_up(&old->at_receiver);
        on_lost(&old->at_receiver);
    }
    route->pair->inlet = route;
}

const sim_end_ops sim_receiver_end_ops = {on_opened, on_record, on_lost, .minds_stops = true};

/* The role */

static void send_message(void *user, uint32_t router, const wire_message *message)
{
    sim_worker *w = user;
    wire_message scaled = *message;
    if (message->kind == WIRE_RECEIVED) {
        scaled.received.size_bytes *= w->process.world->config.costs.byte_scale;
        sim_worker_wake(w);
    }
    sim_worker_send(w, router, &scaled);
}

static void start(sim_worker *w)
{
    const sim_config *config = &w->process.world->config;
    decoder_actions actions = {.send = send_message, .user = w};
    SIM_EXAMINE(w->process.world, offer_guides, &actions);
    wire_rank *whole = arena_alloc(&w->process.world->memory, 1, sizeof *whole);
    *whole =
        (wire_rank){.layer_count = config->kv.layer_count, .head_count = config->kv.head_count};
    w->decoder = decoder_create(w->engine, &config->kv, (handoff_side){whole, 1},
                                config->transfer_timeout_ns, &actions);
}

static void stop(sim_worker *w)
{
    decoder_destroy(w->decoder);
}

static void on_tick(void *user, void *load)
{
    (void)load;
    sim_worker *w = user;
    w->is_ticking = decoder_on_tick(w->decoder, now_ns(w));
    if (w->is_ticking)
        sim_schedule(&w->process, TICK_NS, on_tick, w, NULL);
}

static void on_message(sim_worker *w, uint32_t router, const wire_message *message)
{
    wire_message renamed = *message;
    if (message->kind == WIRE_ADMIT)
        renamed.admit.prefill = id_of(message->admit.prefill);
    decoder_on_message(w->decoder, router, &renamed, now_ns(w));
    if (!w->is_ticking)
        sim_schedule(&w->process, TICK_NS, on_tick, w, NULL);
    w->is_ticking = true;
}

static void on_router_lost(sim_worker *w, uint32_t router)
{
    decoder_on_router_lost(w->decoder, router);
}

static void on_event(sim_worker *w, const engine_event *event)
{
    decoder_on_event(w->decoder, event);
}

const sim_role sim_decode_role = {
    .start = start,
    .stop = stop,
    .received = on_message,
    .router_lost = on_router_lost,
    .event = on_event,
    .moved = on_moved,
};
