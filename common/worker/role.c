/* Starts the role, once the model is loaded. */
#include "base/mem.h"
#include "worker/costs.h"
#include "worker/follower.h"
#include "worker/process.h"

void worker_role_prepare(worker_process *p, const worker_replica *replica)
{
    worker *w = &p->worker;
    for (uint32_t rank = 0; rank < compute_rank_count(worker_group_place(w->group)); rank++) {
        model_kv_part part = model_get_kv_part(replica->model, rank);
        p->ranks[rank] = (wire_rank){part.layers.first, part.layers.count, part.heads.first,
                                     part.heads.count, worker_group_host(w->group, rank)};
    }
    w->ranks = p->ranks;
    w->replica = replica;
    w->transfer.identity = buffer_text(&replica->identity);
}

void worker_role_follow(worker_process *p)
{
    buffer greeting = {0};
    if (p->role->follow(&p->worker, &greeting, &p->self) == STATUS_OK) {
        p->follower = worker_follower_create(&p->worker, p->runner, buffer_text(&greeting));
        worker_probes_enter(p->probes, WORKER_SERVING);
    } else {
        worker_fail(&p->worker, status_message());
    }
    buffer_free(&greeting);
}

static uint64_t waiting_work(void *user, uint32_t parity_tokens)
{
    const worker_process *p = user;
    return p->role->waiting_work(p->self, parity_tokens);
}

static worker_report *create_report(worker_process *p)
{
    const worker_replica *replica = p->worker.replica;
    const model_info *info = model_get_info(replica->model);
    worker_guess guess = replica->on_gpu ? worker_guess_gpu(info)
                                         : worker_guess_cpu(info, replica->device->thread_count);
    const worker_report_config config = {
        .parity_tokens = p->ready.ready.costs.parity_tokens,
        .step_ns = guess.step_ns,
        .work_ns = guess.work_ns,
        .waiting_work = p->role->waiting_work ? waiting_work : NULL,
        .broadcast = worker_routers_broadcast,
        .user = p,
        .stage_count = info->place.stage_count,
    };
    return worker_report_create(p->worker.engine, &config);
}

void worker_role_start(worker_process *p)
{
    worker *w = &p->worker;
    const compute_place place = worker_group_place(w->group);
    const engine_config *config = &w->replica->config;
    w->engine = engine_create(config);
    p->ready = (wire_message){
        .kind = WIRE_READY,
        .ready.identity = w->transfer.identity,
        .ready.limits = {config->vocab_size, config->max_context, config->max_sequences,
                         config->page_tokens, config->page_count},
        .ready.kv_address = "",
        .ready.costs = worker_costs(model_get_info(w->replica->model), config->stall_rows),
        .ready.ranks = w->ranks,
        .ready.rank_count = compute_rank_count(place),
        .ready.stage_count = place.stage_count,
        .ready.expert_parallel = w->options->expert_parallel,
    };
    if (p->role->start(w, &p->ready, &p->self) != STATUS_OK) {
        worker_fail(w, status_message());
        return;
    }
    p->report = create_report(p);
    worker_routers_announce(p);
}
