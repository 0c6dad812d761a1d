/* A seed's faults. Each seed has only some kinds, so that one kind cannot always hide another, and
 * each fault comes soon after a request, when there is something to break. */
#include "base/mem.h"
#include "tests/sim/scenario.h"

enum { MAX_FAULTS = 10, MAX_LAG_MS = 400, MAX_SPAN_MS = 8000 };

typedef enum { CRASH, TERMINATE, STOP, STALL, PARTITION, DELAY, SEVER, SPOIL, KIND_COUNT } kind;

static kind draw_kind(scenario *s)
{
    kind drawn = dice_below(&s->dice, KIND_COUNT);
    while (!(s->fault_kinds >> drawn & 1))
        drawn = (drawn + 1) % KIND_COUNT;
    return drawn;
}

static void on_fault(void *user, void *load)
{
    (void)load;
    scenario *s = user;
    dice *d = &s->dice;
    sim_world *world = s->world;
    uint32_t seat_count = s->config.seat_count, place_count = seat_count + s->config.router_count;
    uint32_t seat = dice_below(d, seat_count);
    uint32_t place = dice_one_in(d, 6) ? dice_between(d, seat_count, place_count - 1) : seat;
    uint64_t span_ns = scenario_draw_ms(s, 0, dice_one_in(d, 2) ? 500 : MAX_SPAN_MS);
    switch (draw_kind(s)) {
    case CRASH:
        sim_crash(world, place);
        return;
    case TERMINATE:
        sim_terminate(world, place);
        return;
    case STOP:
        sim_stop(world, place, span_ns);
        break;
    case STALL:
        sim_stall(world, seat, span_ns);
        break;
    case PARTITION:
        sim_partition(world, dice_one_in(d, 2) ? 1U << place : dice_below(d, 1U << place_count),
                      span_ns);
        break;
    case DELAY:
        sim_delay(world, place, span_ns);
        break;
    case SEVER:
        sim_sever(world, place, span_ns / 2);
        break;
    default:
        sim_spoil_frames(world, dice_between(d, 2, 16), span_ns);
    }
    s->calm_ns = MAX(s->calm_ns, sim_now_ns(world) + span_ns);
}

void scenario_draw_faults(scenario *s)
{
    dice *d = &s->dice;
    s->fault_kinds = dice_between(d, 1, (1 << KIND_COUNT) - 1);
    for (uint32_t left = dice_below(d, MAX_FAULTS + 1); left; left--) {
        uint64_t due_ns = s->arrivals_ns[dice_below(d, s->request_count)];
        due_ns += scenario_draw_ms(s, 0, MAX_LAG_MS);
        s->calm_ns = MAX(s->calm_ns, due_ns);
        sim_after(s->world, due_ns, on_fault, s);
    }
}
