/* The stand-in device. It stores a step's KV layer by layer, each token's from what it finds in the
 * pages for the one before, and draws from all that it finds there. */
#include <string.h>

#include "bench/sim/model.h"
#include "bench/sim/state.h"

static uint32_t layer_count(const sim_worker *w)
{
    return w->process.world->config.kv.layer_count;
}

uint64_t *sim_device_cell(const sim_worker *w, const uint32_t *pages, uint32_t layer,
                          uint32_t position)
{
    uint32_t size = w->seat->engine.page_tokens;
    return &w->device
                .kv[(pages[position / size] * layer_count(w) + layer) * size + position % size];
}

/* What it takes to write these tokens, for their pages being new. */
static uint64_t touch(const sim_worker *w, const uint32_t *pages, uint32_t first, uint32_t count)
{
    const uint32_t size = w->seat->engine.page_tokens;
    uint64_t new_count = 0;
    for (uint32_t i = first / size; w->device.is_touched && i < howmany(first + count, size); i++) {
        new_count += !w->device.is_touched[pages[i]];
        w->device.is_touched[pages[i]] = true;
    }
    return new_count * w->process.world->config.costs.touch_ns;
}

/* Computing */

static uint32_t row_token(const sim_worker *w, const compute_batch *batch, uint32_t row)
{
    uint32_t token = batch->tokens[row];
    return token >= COMPUTE_PENDING ? w->device.drawn[token - COMPUTE_PENDING] : token;
}

static bool has_poison(const sim_worker *w, const compute_batch *batch)
{
    for (uint32_t row = 0; row < batch->row_count; row++)
        if (batch->tokens[row] == sim_poison_token(w->seat->engine.vocab_size))
            return true;
    return false;
}

static void store_layer(const sim_worker *w, const compute_batch *batch, uint32_t layer)
{
    for (const compute_sequence *s = batch->sequences; s < batch->sequences + batch->sequence_count;
         s++) {
        uint32_t first = s->first_position;
        uint64_t kv =
            first ? *sim_device_cell(w, s->pages, layer, first - 1) : sim_model_root(layer);
        for (uint32_t i = 0; i < s->row_count; i++) {
            kv = sim_mix(kv, row_token(w, batch, s->first_row + i));
            *sim_device_cell(w, s->pages, layer, first + i) = kv;
        }
    }
}

/* Sums the KV before a sample. Unlike a real device, this one knows what it should find. */
static uint64_t attend(const sim_worker *w, const compute_batch *batch,
                       const compute_sample *sample)
{
    const compute_sequence *s = batch->sequences;
    while (sample->row >= s->first_row + s->row_count)
        s++;
    uint64_t sum = 0;
    for (uint32_t layer = 0; layer < layer_count(w); layer++) {
        uint64_t right = sim_model_root(layer);
        for (uint32_t i = 0; i < sample->position; i++) {
            bool is_last = i + 1 == sample->position;
            right = sim_mix(right, is_last ? row_token(w, batch, sample->row) : sample->history[i]);
            uint64_t found = *sim_device_cell(w, s->pages, layer, i);
            if (found != right)
                sim_fail(w->process.world, "stale page",
                         "%s %u reads the wrong KV for token %u of %u, in layer %u of page %u",
                         w->process.kind, w->process.serial, i, sample->position, layer,
                         s->pages[i / w->seat->engine.page_tokens]);
            sum += found;
        }
    }
    return sum;
}

/* A score's rank stands for its log-probability. */
static void draw(sim_worker *w, const compute_batch *batch)
{
    uint32_t vocab_size = w->seat->engine.vocab_size;
    for (uint32_t i = 0; i < batch->sample_count; i++) {
        const compute_sample *s = &batch->samples[i];
        uint64_t sum = w->device.kv ? attend(w, batch, s) : 0;
        uint32_t drawn =
            sim_model_draw(sum, s->sampling ? s->sampling->seed : 0, s->position, vocab_size);
        batch->results[i] = s->sampling ? (token_result){.token = drawn}
                                        : (token_result){s->history[s->position], .rank = drawn};
    }
    for (uint32_t i = 0; i < batch->sample_count; i++)
        w->device.drawn[i] = batch->results[i].token;
}

/* Steps. Only a prefill worker hears of layers, so elsewhere they all end with the step. */

static sim_handler on_layers;

static uint32_t layers_at_once(const sim_worker *w)
{
    return w->role->stored ? 1 : layer_count(w);
}

static uint64_t now_ns(const sim_worker *w)
{
    return w->process.world->now_ns;
}

static void store_after(sim_worker *w, uint64_t span_ns)
{
    w->device.stored_ns = now_ns(w) + span_ns;
    sim_schedule(&w->process, span_ns, on_layers, w, NULL);
}

static void await_layers(sim_worker *w)
{
    store_after(w, w->device.step_ns * layers_at_once(w) / layer_count(w));
}

static void time_step(sim_worker *w)
{
    sim_device *d = &w->device;
    const sim_world *world = w->process.world;
    const sim_costs *costs = &world->config.costs;
    d->core_count = sim_core_count(world, w->process.place);
    d->step_ns = engine_is_pipeline(&w->seat->engine)
                     ? d->flights->ended_ns - MIN(d->flights->ended_ns, now_ns(w))
                     : costs->step_ns(costs->user, w->process.place, &d->flights->step->batch);
    d->step_ns += d->flights->touch_ns;
}

/* As on the board of base/lending.h: the cores of an idle seat go to the next that is busy. */
uint32_t sim_core_count(const sim_world *world, uint32_t seat)
{
    uint32_t count = world->config.seats[seat].core_count, seat_count = world->config.seat_count;
    for (uint32_t back = 1; count && back < seat_count; back++) {
        const sim_worker *lender = sim_worker_at(world, (seat + seat_count - back) % seat_count);
        if (lender->device.step_count)
            break;
        count += lender->seat->core_count;
    }
    return count;
}

/* A worker has begun or ceased to compute, so what is left of another's step changes its pace. */
static void lend_cores(const sim_worker *changed)
{
    const sim_world *world = changed->process.world;
    for (uint32_t seat = 0; changed->seat->core_count && seat < world->config.seat_count; seat++) {
        sim_worker *w = sim_worker_at(world, seat);
        sim_device *d = &w->device;
        if (!d->step_count || d->core_count == sim_core_count(world, seat))
            continue;
        double left = (double)(d->stored_ns - world->now_ns) / d->step_ns;
        time_step(w);
        store_after(w, left * d->step_ns);
    }
}

static void on_hungry(void *user, void *load)
{
    (void)load;
    sim_worker *w = user;
    w->device.is_hungry = w->device.step_count == 1;
    sim_worker_wake(w);
}

static void begin_step(sim_worker *w)
{
    sim_device *d = &w->device;
    time_step(w);
    d->started_ns = now_ns(w);
    d->stored_count = 0;
    d->is_hungry = false;
    if (w->seat->engine.depth > 1 && !engine_is_pipeline(&w->seat->engine))
        sim_schedule(&w->process, d->step_ns * 7 / 8, on_hungry, w, NULL);
    await_layers(w);
}

static void finish_step(sim_worker *w)
{
    sim_device *d = &w->device;
    sim_flight done = d->flights[0];
    uint64_t duration_ns = w->seat->core_count ? now_ns(w) - d->started_ns : d->step_ns;
    if (!engine_is_pipeline(&w->seat->engine))
        done.lap = (worker_lap){duration_ns, duration_ns};
    memmove(d->flights, d->flights + 1, --d->step_count * sizeof done);
    if (d->step_count)
        begin_step(w);
    sim_worker_on_finished(w, done.step, done.lap);
    lend_cores(w);
}

/* Of a decode worker's rows, those that follow a token of output are not a prompt's. */
static uint32_t count_prompt_rows(const compute_batch *batch)
{
    uint32_t count = batch->row_count;
    for (const compute_sample *s = batch->samples; s < batch->samples + batch->sample_count; s++)
        count -= s->position > s->prompt_count;
    return count;
}

static void on_layers(void *user, void *load)
{
    (void)load;
    sim_worker *w = user;
    sim_world *world = w->process.world;
    sim_device *d = &w->device;
    bool is_outdated = w->seat->core_count && (!d->step_count || d->stored_ns != world->now_ns);
    if (d->is_stalled || is_outdated)
        return;
    const engine_step *step = d->flights->step;
    const compute_batch *batch = &step->batch;
    if (d->kv && has_poison(w, batch)) {
        sim_note_fault(world, SIM_POISONING, &w->process);
        sim_worker_exit(w);
        return;
    }
    if (w->seat->engine.depth == 1 && engine_step_is_orphaned(step)) {
        sim_count(world, SIM_STEP_ABANDONED);
        finish_step(w);
        return;
    }

    for (uint32_t i = 0; d->kv && i < layers_at_once(w); i++)
        store_layer(w, batch, d->stored_count + i);
    d->stored_count += layers_at_once(w);
    if (w->role->stored)
        w->role->stored(w, d->stored_count);
    if (d->stored_count < layer_count(w)) {
        await_layers(w);
        return;
    }
    draw(w, batch);
    SIM_EXAMINE(world, drew, w, step);
    world->places[w->process.place].prompt_rows += count_prompt_rows(batch);
    finish_step(w);
}

void sim_device_submit(sim_worker *w, const engine_step *step)
{
    sim_device *d = &w->device;
    memset(step->batch.overflowed, 0, step->batch.sequence_count * sizeof(bool));
    sim_flight *flight = &d->flights[d->step_count++];
    *flight = (sim_flight){.step = step};
    for (uint32_t i = 0; i < step->batch.sequence_count; i++) {
        const compute_sequence *s = &step->batch.sequences[i];
        flight->touch_ns += touch(w, s->pages, s->first_position, s->row_count);
    }
    if (engine_is_pipeline(&w->seat->engine))
        sim_pipeline_enter(w, flight);
    if (d->step_count == 1)
        begin_step(w);
    else
        sim_count(w->process.world, SIM_STEP_AHEAD);
    lend_cores(w);
}

sim_glance sim_glance_at(const sim_world *world, uint32_t seat)
{
    const sim_worker *w = sim_worker_at(world, seat);
    const sim_device *d = &w->device;
    sim_glance glance = {.usage = engine_get_usage(w->engine)};
    const sim_flight *f = d->flights, *end = f + d->step_count;
    while (f < end && engine_is_pipeline(&w->seat->engine) && f->passed_ns <= world->now_ns)
        f++;
    glance.is_busy = f < end;
    glance.prompt_rows = f < end ? count_prompt_rows(&f->step->batch) : 0;
    return glance;
}

/* Frames */

static void on_moved(void *user, void *load)
{
    (void)load;
    sim_worker *w = user;
    sim_move *move = STAILQ_FIRST(&w->device.moves);
    STAILQ_REMOVE_HEAD(&w->device.moves, link);
    w->role->moved(w, move);
    free(move->record);
    free(move);
    sim_worker_wake(w);
}

/* The loop's thread takes a core of its worker's from the step that has it, and so stops that. */
static void hold_up(const sim_worker *owner, uint64_t span_ns)
{
    const sim_world *world = owner->process.world;
    const uint32_t seat_count = world->config.seat_count;
    for (uint32_t ahead = 0; span_ns && ahead < seat_count; ahead++) {
        sim_worker *w = sim_worker_at(world, (owner->process.place + ahead) % seat_count);
        if (w->device.step_count) {
            store_after(w, w->device.stored_ns - world->now_ns + span_ns);
            return;
        }
    }
}

void sim_device_move(sim_worker *w, const sim_move *move)
{
    sim_world *world = w->process.world;
    sim_device *d = &w->device;
    sim_move *copy = mem_copy(move, 1, sizeof *move);
    STAILQ_INSERT_TAIL(&d->moves, copy, link);
    const uint64_t touch_ns =
        touch(w, move->span.pages, move->span.first_token, move->span.token_count);
    hold_up(w, touch_ns);
    d->moved_ns = MAX(d->moved_ns, world->now_ns) + touch_ns +
                  sim_draw_ns(world, world->config.costs.move_ns);
    sim_schedule(&w->process, d->moved_ns - world->now_ns, on_moved, w, NULL);
}

/* Life */

void sim_device_open(sim_worker *w)
{
    const engine_config *config = &w->seat->engine;
    sim_device *d = &w->device;
    if (w->process.world->config.has_contents)
        d->kv = mem_alloc(config->page_count * config->page_tokens * layer_count(w), sizeof *d->kv);
    if (w->process.world->config.costs.touch_ns)
        d->is_touched = mem_alloc(config->page_count, sizeof *d->is_touched);
    d->drawn = mem_alloc(config->max_rows, sizeof *d->drawn);
    STAILQ_INIT(&d->moves);
}

void sim_device_close(sim_worker *w)
{
    sim_device *d = &w->device;
    while (!STAILQ_EMPTY(&d->moves))
        on_moved(w, NULL);
    for (; d->step_count; d->step_count--)
        engine_complete(w->engine);
    free(d->kv);
    free(d->is_touched);
    free(d->drawn);
}
