/* foreign.h: the flags of `vllm serve` that baton lacks. The router and the workers all know them,
 * so that a script written for vLLM either runs or is told what to change. */
#ifndef WORKER_FOREIGN_H
#define WORKER_FOREIGN_H

#include "base/options.h"

/* What a worker may learn to do. Building one moves its row to worker_engine_options. */
extern const option worker_planned_options[];
extern const option worker_refused_options[];
extern const option worker_ignored_options[];

/* They go after a command's own groups, which may give one of the names a meaning. */
// clang-format off
#define WORKER_FOREIGN_GROUPS \
    {.title = "Of vLLM's, not built", .options = worker_planned_options}, \
    {.title = "Of vLLM's, refused", .options = worker_refused_options}, \
    {.title = "Of vLLM's, ignored", .options = worker_ignored_options}
// clang-format on

#endif
