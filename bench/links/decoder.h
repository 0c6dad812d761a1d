/* decoder.h: the decoded at a link's far end, as that end runs it and as this end asks for it.
 *
 * A listener starts only the model of its own command line, with its own flags for a worker. The
 * asker says only which router to join and how to receive KV. */
#ifndef BENCH_LINKS_DECODER_H
#define BENCH_LINKS_DECODER_H

#include "bench/kv/far.h"
#include "bench/process.h"

/* What one end starts its worker with. Each word has a NUL after it. */
typedef struct {
    buffer model_words; /* The model, and any key; the router takes them too. Empty: no model. */
    buffer engine_words;
} links_worker;

/* At the far end: answers the three calls below. */
status links_decoder_answer(const links_worker *worker, bench_process *decoded,
                            const char *request);

/* Appends the words of a request to start, unless one is not the asker's to give. */
status links_decoder_read_words(const char *lines, buffer *words);

/* At this end. The process lasts until bench_far_close. */
status links_decoder_check_model(bench_far *far);
status links_decoder_start(bench_far *far, const buffer *words);
status links_decoder_check(bench_far *far); /* Fails if it has ended. */

#endif
