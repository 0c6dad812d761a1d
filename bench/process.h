/* process.h: programs that a run starts. None outlives the thread that started it. Their output is
 * kept out of sight, for quoting after a failure. */
#ifndef BENCH_PROCESS_H
#define BENCH_PROCESS_H

#include <sys/types.h>

#include "base/address.h"
#include "base/buffer.h"
#include "bench/lab.h"

/* A zeroed one is not running. */
typedef struct {
    const char *name;
    pid_t pid;
    int log;
    const bench_lab *far; /* If set before the start, it runs at this lab's far end. */
} bench_process;

/* Starts one of baton's programs. Each of the words has a NUL after it. */
status bench_process_start(bench_process *p, const char *program, const buffer *words);

/* Fails, with its last words, if it has ended. */
status bench_process_check(bench_process *p);

/* Adds its last line to this thread's message. */
void bench_process_quote(const bench_process *p);

void bench_process_stop(bench_process *p);

/* Runs a program on the path to its end. Blanks part the words, so no user's text may be in it. */
status bench_process_run(const char *line);

/* A random cluster key, which children read as /proc/self/fd/N. It is never on a disk. */
status bench_make_key(int *fd);

/* Gives the address a port that is free now. */
status bench_find_port(address *at);

#endif
