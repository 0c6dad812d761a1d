#include "worker/options.h"

#include "wire/key.h"

#define FIELD(name) .offset = offsetof(worker_options, name)

const option worker_join_options[] = {
    {"router", "HOST:PORT[,...]", NULL, "The --cluster-listen address of each router to serve.",
     OPTION_TEXT, FIELD(routers)},
    WIRE_KEY_OPTION(offsetof(worker_options, key_file)),
    {0},
};

const option worker_probe_options[] = {
    {"probe-listen", "HOST:PORT", NULL,
     "Answer GET /live and /health there, in plain HTTP and without a key.", OPTION_TEXT,
     FIELD(probe_listen)},
    {0},
};

const option worker_check_options[] = {
    {"dry-run", NULL, NULL,
     "Check the config and the tensors' headers, print the memory that the weights and KV need, "
     "and exit. No weights are read or downloaded.",
     OPTION_SWITCH, FIELD(dry_run)},
    {"devices", "NxGPU", NULL,
     "With --dry-run: each host's GPUs, such as 8xH100. Prints the longest context that fits them, "
     "and refuses a --max-model-len that does not.",
     OPTION_TEXT, FIELD(devices)},
    {0},
};

const option worker_leave_options[] = {
    {"shutdown-timeout", "SECONDS", "30",
     "After SIGTERM, go on with the work in hand this long at most, then hand it over.",
     OPTION_WAIT, FIELD(shutdown_timeout_ns)},
    {0},
};

const option worker_engine_options[] = {
    {"device", "auto|cpu|cuda", "auto", "Where to compute. auto takes a GPU if there is one.",
     OPTION_CHOICE, FIELD(device)},
    {"threads", "N", NULL,
     "Compute threads of each rank. By default, one for each of its physical cores, within the "
     "container's CPU limit.",
     OPTION_COUNT, FIELD(thread_count), 1, 1024},
    {"cpus", "LIST", NULL,
     "Pin the compute threads to these CPUs, such as 0-3,8. A host's ranks divide them.",
     OPTION_TEXT, FIELD(cpus)},
    {"gpu", "N", NULL,
     "Which of the visible GPUs to use, counted from 0. Further ranks take the next.", OPTION_COUNT,
     FIELD(gpu), 0, 1023},
    {"gpu-memory-utilization", "SHARE", "0.92",
     "How much of the GPU's memory to use. What the weights leave of it is the KV pool.",
     OPTION_SHARE, FIELD(gpu_share), .also = "gpu-memory-util"},
    {"dtype", "auto|bfloat16|float16|half", "auto",
     "What a GPU multiplies in. auto is bfloat16, but float16 on a T4 or for such a checkpoint. "
     "The CPU keeps each weight's own type.",
     OPTION_CHOICE, FIELD(dtype)},
    {"quantization", "None|awq|fp8", "None",
     "A quantised checkpoint needs no flag, and takes only its own method. fp8 converts any other "
     "while it loads, with a scale for each channel.",
     OPTION_CHOICE, FIELD(quantization), .also = "q",
     .alike = "none=None|awq_marlin=awq|auto_awq=awq"},
    {"kv-cache-dtype", WORKER_KV_DTYPES, "auto",
     "auto is bfloat16. fp8 is E4M3 without scales, and halves a token's KV in the pool and on the "
     "wire. Every worker needs the same.",
     OPTION_CHOICE, FIELD(kv_dtype)},
    {"enforce-eager", NULL, NULL, "Do without CUDA graphs.", OPTION_SWITCH, FIELD(eager)},
    {"load-format", "auto|safetensors|dummy", "auto", "dummy makes the weights up, for benchmarks.",
     OPTION_CHOICE, FIELD(load_format),
     .alike = "hf=auto|fastsafetensors=safetensors|runai_streamer=safetensors"},
    {"share-weights", NULL, "true", "Keep one copy of the weights for all workers on this host.",
     OPTION_SWITCH, FIELD(share_weights)},
    {"cpu-workers", "N", NULL,
     "How many workers on the CPU share this container's memory limit, which bounds their default "
     "KV pools. `baton serve` counts its own.",
     OPTION_COUNT, FIELD(cpu_worker_count), 1, 1 << 16},
    {"max-model-len", "N|auto", NULL,
     "Tokens of prompt and output together. By default, the model's; auto or -1 is as many of "
     "those as the KV pool holds.",
     OPTION_LIMIT, FIELD(max_context), 2, 1 << 24},
    {"max-num-seqs", "N", "128", "Requests that a worker holds at once.", OPTION_COUNT,
     FIELD(max_sequences), 1, 1 << 16},
    {"max-num-batched-tokens", "N", NULL,
     "Tokens in one step. By default 4096 on a GPU, or 2048 in a pipeline; on the CPU 256 more "
     "than --max-num-seqs, up to 2048.",
     OPTION_COUNT, FIELD(max_rows), 1, 1 << 18},
    {"block-size", "16|32|64|128", "128", "Tokens in a KV page.", OPTION_CHOICE,
     FIELD(page_size_index), .alike = "1=16|8=16|256=128"},
    {"kv-cache-memory-bytes", "BYTES", NULL,
     "Each rank's KV pool, such as 8G. By default what a GPU has room for; on the CPU "
     "VLLM_CPU_KVCACHE_SPACE, or else 4 GiB or one whole context, within a quarter of the memory, "
     "which a host's ranks share, and within what a container's limit leaves.",
     OPTION_BYTES, FIELD(pool_bytes), .also = "kv-cache-memory"},
    {"num-gpu-blocks-override", "N", NULL, "The same in pages. It wins over the bytes.",
     OPTION_COUNT, FIELD(page_count), 1, WORKER_MAX_PAGES},
    {"enable-prefix-caching", NULL, "true", "Reuse the KV of prompts that begin alike.",
     OPTION_SWITCH, FIELD(prefix_caching)},
    {"speculative-config", "JSON", NULL,
     "Have decode workers guess tokens from the prompt and the output so far, which changes only "
     "the speed: '{\"method\": \"ngram\", \"num_speculative_tokens\": 5}'.",
     OPTION_OBJECT, FIELD(speculation), .also = "sc", .alike = "None={}"},
    {"kv-transfer-timeout", "SECONDS", "30", "Give up a hand-off that makes no progress this long.",
     OPTION_SECONDS, FIELD(transfer_timeout_ns)},
    {"stall-timeout", "SECONDS", "30", "Exit when a step makes no progress this long.",
     OPTION_SECONDS, FIELD(stall_timeout_ns)},
    {0},
};

const option worker_group_options[] = {
    {"tensor-parallel-size", "N", "1", "Ranks that divide each layer, with a device each.",
     OPTION_COUNT, FIELD(tensor_size), 1, COMPUTE_MAX_RANKS, .also = "tp|tensor-parallel"},
    {"pipeline-parallel-size", "N", "1", "Stages that divide the layers, each of so many ranks.",
     OPTION_COUNT, FIELD(stage_count), 1, COMPUTE_MAX_STAGES, .also = "pp|pipeline-parallel"},
    {"enable-expert-parallel", NULL, NULL, "Give each rank whole experts, not a slice of each.",
     OPTION_SWITCH, FIELD(expert_parallel), .also = "ep"},
    {"nnodes", "N", "1", "Hosts that a worker's ranks are spread over, evenly.", OPTION_COUNT,
     FIELD(host_count), 1, COMPUTE_MAX_RANKS, .also = "n"},
    {"node-rank", "N", "0", "Which of those this one is. Host 0 has rank 0.", OPTION_COUNT,
     FIELD(host), 0, COMPUTE_MAX_RANKS - 1, .also = "r"},
    {"master-addr", "HOST", "127.0.0.1", "The address of host 0.", OPTION_TEXT, FIELD(master_host)},
    {"master-port", "N", "29501", "The port at which the ranks of several hosts meet there.",
     OPTION_COUNT, FIELD(master_port), 1, 65535},
    {"headless", NULL, NULL, "Serve no API here, which a --node-rank above 0 implies.",
     OPTION_SWITCH, FIELD(headless)},
    {"join-timeout", "SECONDS", "600",
     "Exit if a rank has not come after this long, or has made no progress in loading.",
     OPTION_SECONDS, FIELD(join_timeout_ns)},
    {0},
};

const option worker_decode_options[] = {
    {"kv-listen", "HOST:PORT", NULL,
     "Where to receive KV; port 0 takes any free one, and further ranks count up from another. By "
     "default, the address of --kv-device, or "
     "else the one that leads to the router.",
     OPTION_TEXT, FIELD(kv_listen)},
    {"kv-advertise", "HOST:PORT", NULL,
     "What prefill workers dial, if not --kv-listen. Port 0 is the one that it listens on.",
     OPTION_TEXT, FIELD(kv_advertise)},
    {0},
};
