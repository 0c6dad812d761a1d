/* The input is tokenizer.json, tokenizer_config.json and a text, with a form feed between them. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "tests/support/scratch.h"
#include "tokenizer/tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void *folder;

static void remove_folder(void)
{
    scratch_remove(&folder);
}

/* Writes the next part of the input to a file. An empty part stands for an empty object. */
static const char *put_part(const char *name, const char *at, const char *end)
{
    const char *stop = memchr(at, '\f', end - at);
    size_t size = (stop ? stop : end) - at;
    scratch_write(folder, name, size ? at : "{}", size ? size : 2);
    return stop ? stop + 1 : end;
}

/* Whatever the files say, ids are tokens, and their text is valid. */
static void check_ids(const tokenizer *t, const token_list *ids)
{
    buffer text = {0};
    tokenizer_stream stream = {0};
    for (size_t i = 0, size; i < ids->count; i++) {
        const char *bytes = tokenizer_bytes(t, ids->ids[i], &size);
        assert(ids->ids[i] < tokenizer_size(t) && size > 0);
        tokenizer_stream_push(&stream, bytes, size, &text);
    }
    tokenizer_stream_flush(&stream, &text);
    for (size_t at = 0, length; at < text.size; at += length)
        if (!utf8_measure(text.data + at, text.size - at, &length))
            abort();
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!folder) {
        if (scratch_create(&folder) != 0)
            abort();
        atexit(remove_folder);
    }
    const char *end = (const char *)data + size;
    const char *config = put_part("tokenizer.json", (const char *)data, end);
    const char *text = put_part("tokenizer_config.json", config, end);

    tokenizer *t;
    if (tokenizer_load(folder, &t) != STATUS_OK)
        return 0;
    token_list ids = {0};
    if (tokenizer_encode(t, text, end - text, true, &ids) != STATUS_OK)
        assert(ids.count == 0);
    check_ids(t, &ids);
    free(ids.ids);
    tokenizer_destroy(t);
    return 0;
}
