/* options.h: the flags of prefilld and decoded, which `baton serve` also takes and passes on. */
#ifndef WORKER_OPTIONS_H
#define WORKER_OPTIONS_H

#include "hub/source.h"
#include "kvtransfer/options.h"
#include "model/model.h"

enum { WORKER_MAX_PAGES = 1 << 24 };

typedef enum { WORKER_DEVICE_AUTO, WORKER_DEVICE_CPU, WORKER_DEVICE_CUDA } worker_device;
typedef enum { WORKER_LOAD_AUTO, WORKER_LOAD_SAFETENSORS, WORKER_LOAD_DUMMY } worker_load_format;
typedef enum {
    WORKER_DTYPE_AUTO,
    WORKER_DTYPE_BFLOAT16,
    WORKER_DTYPE_FLOAT16,
    WORKER_DTYPE_HALF,
} worker_dtype;
typedef enum {
    WORKER_KV_AUTO,
    WORKER_KV_BFLOAT16,
    WORKER_KV_FP8,
    WORKER_KV_FP8_E4M3,
} worker_kv_dtype;

#define WORKER_KV_DTYPES "auto|bfloat16|fp8|fp8_e4m3"

static inline compute_type worker_kv_type(worker_kv_dtype dtype)
{
    return dtype == WORKER_KV_FP8 || dtype == WORKER_KV_FP8_E4M3 ? COMPUTE_FP8 : COMPUTE_BF16;
}

static inline const char *worker_kv_type_name(compute_type type)
{
    return type == COMPUTE_FP8 ? "fp8" : "bfloat16";
}

typedef struct {
    const char *model, *routers, *key_file;
    hub_source source; /* Filled by hub_source_flags. */
    worker_device device;
    worker_load_format load_format;
    uint32_t thread_count;
    const char *cpus;
    uint32_t board_fd, board_seat; /* As in compute_options. */
    uint32_t gpu;
    double gpu_share;
    worker_dtype dtype;
    model_method quantization;
    worker_kv_dtype kv_dtype;
    bool eager;
    bool share_weights;
    uint32_t cpu_worker_count;
    bool prefix_caching;
    cJSON *speculation; /* Whoever parses the flags deletes it. */
    uint32_t max_context, max_sequences, max_rows;
    int page_size_index; /* A page is 16 << this many tokens. */
    uint32_t page_count;
    uint64_t pool_bytes;
    kvx_options transfer; /* Filled by kvx_flags. */
    uint64_t transfer_timeout_ns;
    uint64_t shutdown_timeout_ns, stall_timeout_ns;
    const char *devices;
    bool dry_run;
    bool expert_parallel, headless;
    uint32_t tensor_size, stage_count;
    uint32_t host_count, host; /* --nnodes and --node-rank. */
    const char *master_host;
    uint64_t join_timeout_ns;
    uint32_t master_port;
    uint32_t rank; /* This process's. */
    bool kv_only;  /* Not a flag: prefilld's. */
    const char *kv_listen, *kv_advertise, *probe_listen;
    arena memory; /* For the texts that are not in argv. */
} worker_options;

static inline uint32_t worker_page_tokens(const worker_options *options)
{
    return 16U << options->page_size_index;
}

/* All fill a worker_options. */
extern const option worker_join_options[];   /* serve sets these itself. */
extern const option worker_check_options[];  /* serve hands these to nobody. */
extern const option worker_probe_options[];  /* serve has no use for these. */
extern const option worker_leave_options[];  /* serve gives these its own, unless prefixed. */
extern const option worker_engine_options[]; /* For both daemons. */
extern const option worker_group_options[];  /* For both, too. */
extern const option worker_decode_options[]; /* For decoded alone. */

#endif
