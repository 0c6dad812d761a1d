#include "worker/lexicon.h"

#include <pthread.h>

#include "base/mem.h"

struct worker_lexicon {
    const char *folder;
    uint32_t vocab_size;
    pthread_mutex_t lock;
    grammar_vocabulary *vocabulary; /* This and the digest never change once they are set. */
    uint64_t digest;
};

worker_lexicon *worker_lexicon_create(const char *folder, uint32_t vocab_size)
{
    worker_lexicon *lexicon = mem_alloc(1, sizeof *lexicon);
    *lexicon = (worker_lexicon){folder, vocab_size, .lock = PTHREAD_MUTEX_INITIALIZER};
    return lexicon;
}

void worker_lexicon_destroy(worker_lexicon *lexicon)
{
    if (lexicon->vocabulary)
        grammar_vocabulary_destroy(lexicon->vocabulary);
    free(lexicon);
}

static status build(worker_lexicon *lexicon)
{
    tokenizer *t;
    status result = tokenizer_load(lexicon->folder, &t);
    if (result != STATUS_OK)
        return FAIL(result,
                    "a decode worker needs the tokenizer for structured output and tool calls; "
                    "start it with the router's --tokenizer (%s)",
                    status_message());
    lexicon->digest = grammar_digest(t);
    lexicon->vocabulary = grammar_vocabulary_create(t, lexicon->vocab_size);
    tokenizer_destroy(t);
    return STATUS_OK;
}

status worker_lexicon_get(worker_lexicon *lexicon, uint64_t digest, const grammar_vocabulary **out)
{
    pthread_mutex_lock(&lexicon->lock);
    status result = lexicon->vocabulary ? STATUS_OK : build(lexicon);
    pthread_mutex_unlock(&lexicon->lock);
    TRY(result);
    if (digest != lexicon->digest)
        return FAIL(STATUS_INVALID,
                    "a decode worker's tokenizer, in %s, differs from the router's; start both "
                    "with the same --tokenizer",
                    lexicon->folder);
    *out = lexicon->vocabulary;
    return STATUS_OK;
}
