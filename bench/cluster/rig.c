#include "bench/cluster/rig.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "bench/ask.h"
#include "hub/hub.h"

static const uint64_t READY_NS = 900 * NS_PER_S, POLL_NS = 20 * NS_PER_MS;

status rig_open(rig *r)
{
    bool dummy = r->settings.worker.load_format == WORKER_LOAD_DUMMY;
    TRY(hub_find(r->settings.model, NULL, dummy ? HUB_METADATA : HUB_WEIGHTS, &r->folder));
    /* Neither is meant for a router on this host that lives for a minute. */
    setenv("no_proxy", "*", 1);
    unsetenv("VLLM_API_KEY");
    TRY(load_words_of_model(r->folder, &r->words));

    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return FAIL(STATUS_SYSTEM, "cannot find the allowed CPUs: %s", strerror(errno));
    TRY(cores_deal(&allowed, RIG_MAX_WORKERS, r->halves));
    TRY(cores_deal(&allowed, 1, &r->whole));
    return bench_make_key(&r->key_fd);
}

static void add_shared_words(const rig *r, const address *cluster, buffer *words)
{
    buffer_add_word(words, "--model=%s", r->folder);
    if (!address_is_loopback(cluster))
        buffer_add_word(words, "--cluster-key-file=/proc/self/fd/%d", r->key_fd);
}

static status start_router(rig *r, const char *flag, const address *cluster)
{
    buffer words = {0};
    buffer_add_word(&words, "router");
    add_shared_words(r, cluster, &words);
    buffer_add_word(&words, "--port=%u", address_port(&r->http));
    buffer_add_word(&words, "--cluster-listen=%s", cluster->text);
    buffer_add_word(&words, "--served-model-name=" RIG_SERVED_NAME);
    if (flag)
        buffer_add_word(&words, "%s", flag);
    status result = bench_process_start(&r->router, "baton", &words);
    buffer_free(&words);
    return result;
}

static status start_worker(rig *r, const rig_worker *worker, const cores_share *cores,
                           const address *cluster, bench_process *process)
{
    buffer words = {0};
    add_shared_words(r, cluster, &words);
    buffer_add_word(&words, "--router=%s", cluster->text);
    buffer_add_word(&words, "--device=cpu");
    buffer_add_word(&words, "--cpus=%s", (cores->core_count ? cores : &r->whole)->cpus.data);
    if (!address_is_loopback(cluster)) {
        /* Shared memory, or an RDMA port, would go round the link. */
        buffer_add_word(&words, "--kv-transport=tcp");
        buffer_add_word(&words, "--kv-device=" BENCH_LAB_DEVICE);
    }
    for (int i = 0; i < RIG_MAX_FLAGS && worker->flags[i]; i++)
        buffer_add_word(&words, "%s", worker->flags[i]);
    buffer_append(&words, r->settings.worker_words.data, r->settings.worker_words.size);
    process->far = worker->far ? &r->lab : NULL;
    status result = bench_process_start(process, worker->program, &words);
    buffer_free(&words);
    return result;
}

static status wait_until_ready(rig *r, uint32_t worker_count, uint32_t pair_count)
{
    for (uint64_t end_ns = clock_now_ns() + READY_NS; clock_now_ns() < end_ns;) {
        TRY(rig_check(r));
        rig_view view;
        if (rig_look(r, &view) == STATUS_OK && view.ready_count == worker_count &&
            view.pair_count == pair_count)
            return STATUS_OK;
        clock_sleep(POLL_NS);
    }
    status_set_message("the cluster was not ready in %g s", clock_seconds(READY_NS));
    bench_process_quote(&r->workers[worker_count - 1]);
    return STATUS_SYSTEM;
}

status rig_start(rig *r, const rig_layout *layout)
{
    rig_stop(r);
    const rig_worker *workers = layout->workers;
    uint32_t count = workers[1].program ? 2 : 1;
    bool crosses = workers[0].far || workers[1].far;
    address cluster;
    TRY(address_parse("127.0.0.1:0", &r->http));
    TRY(address_parse(crosses ? BENCH_LAB_NEAR_HOST ":0" : "127.0.0.1:0", &cluster));
    TRY(bench_find_port(&r->http));
    TRY(bench_find_port(&cluster));
    TRY(start_router(r, layout->router_flag, &cluster));
    for (uint32_t i = 0; i < count; i++)
        TRY(start_worker(r, &workers[i], count == 1 ? &r->whole : &r->halves[i], &cluster,
                         &r->workers[i]));
    return wait_until_ready(r, count, !strcmp(workers[count - 1].program, "prefilld"));
}

void rig_stop(rig *r)
{
    for (int i = 0; i < RIG_MAX_WORKERS; i++)
        bench_process_stop(&r->workers[i]);
    bench_process_stop(&r->router);
    r->draw_count = 0;
}

status rig_check(rig *r)
{
    for (int i = 0; i < RIG_MAX_WORKERS; i++)
        if (r->workers[i].pid)
            TRY(bench_process_check(&r->workers[i]));
    return bench_process_check(&r->router);
}

static bool is_ready(const cJSON *member)
{
    const char *state = cJSON_GetStringValue(json_get(member, "state"));
    return state && !strcmp(state, "ready");
}

status rig_look(const rig *r, rig_view *out)
{
    cJSON *view;
    TRY(bench_ask_view(&r->http, &view));
    *out = (rig_view){0};
    const cJSON *member, *workers = json_get(view, "workers"), *pairs = json_get(view, "pairs");
    cJSON_ArrayForEach (member, workers) {
        out->worker_count++;
        out->ready_count += is_ready(member);
        out->held_pages += cJSON_GetNumberValue(json_get(json_get(member, "pages"), "held"));
        if (cJSON_GetNumberValue(json_get(member, "running")) > 0)
            out->busy_pid = (pid_t)cJSON_GetNumberValue(json_get(member, "pid"));
    }
    cJSON_ArrayForEach (member, pairs)
        out->pair_count += is_ready(member);
    cJSON_Delete(view);
    return STATUS_OK;
}

static const struct {
    const char *name, *label;
    size_t offset;
} metrics[] = {
    {"baton_requests_placed_total", "", offsetof(rig_counts, placed)},
    {"baton_requests_placed_total", "\"split\"", offsetof(rig_counts, split)},
    {"baton_requests_resumed_total", "\"lost\"", offsetof(rig_counts, resumed)},
    {"baton_kv_transfer_seconds_count", "", offsetof(rig_counts, handoffs)},
    {"baton_kv_transfer_seconds_sum", "", offsetof(rig_counts, handoff_s)},
    {"baton_kv_transfer_bytes_total", "", offsetof(rig_counts, handoff_bytes)},
    {"baton_kv_transfer_frames_total", "", offsetof(rig_counts, handoff_frames)},
    {"baton_kv_transfer_failures_total", "", offsetof(rig_counts, failed_handoffs)},
};

status rig_count_since(const rig *r, rig_counts *counts)
{
    buffer page = {0};
    status result = bench_ask(&r->http, "/metrics", &page);
    for (size_t i = 0; i < COUNT_OF(metrics) && result == STATUS_OK; i++) {
        double *count = (double *)((char *)counts + metrics[i].offset);
        *count = bench_sum_samples(buffer_text(&page), metrics[i].name, metrics[i].label) - *count;
    }
    buffer_free(&page);
    return result;
}

status rig_count(const rig *r, rig_counts *out)
{
    *out = (rig_counts){0};
    return rig_count_since(r, out);
}
