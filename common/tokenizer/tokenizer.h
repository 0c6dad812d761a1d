/* tokenizer.h: byte-level BPE from a checkpoint's tokenizer.json, with the ids that Hugging
 * Face's `tokenizers` gives. Once loaded, any number of threads may use one tokenizer. */
#ifndef TOKENIZER_TOKENIZER_H
#define TOKENIZER_TOKENIZER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

#define TOKENIZER_NONE UINT32_MAX

typedef struct tokenizer tokenizer;

typedef struct {
    uint32_t *ids; /* The owner frees it. A zeroed list is empty. */
    size_t count, capacity;
} token_list;

void token_list_append(token_list *list, uint32_t id);

/* Reads tokenizer.json, and the settings and added tokens of the files beside it. */
status tokenizer_load(const char *folder, tokenizer **out);
void tokenizer_destroy(tokenizer *t);

/* One more than the highest id. A model's vocabulary may be padded past it. */
uint32_t tokenizer_size(const tokenizer *t);

/* The id of "bos_token", "eos_token", "pad_token" or "unk_token", or TOKENIZER_NONE. */
uint32_t tokenizer_role(const tokenizer *t, const char *role);

/* Appends the ids of UTF-8 text, which may hold NUL; with add_special, also the BOS or whatever
 * else the checkpoint puts round a text. STATUS_INVALID: the text is at fault, and the list has
 * not grown. */
status tokenizer_encode(const tokenizer *t, const char *text, size_t size, bool add_special,
                        token_list *out);

/* A token's raw bytes, which need not be whole characters. An unknown id has none. */
const char *tokenizer_bytes(const tokenizer *t, uint32_t id, size_t *size);
bool tokenizer_is_special(const tokenizer *t, uint32_t id);

/* Streaming decode. A zeroed stream is at the start of a text. */
typedef struct {
    uint8_t pending[4]; /* The start of a character whose end has not come. */
    uint8_t pending_count;
} tokenizer_stream;

/* Appends the characters that these bytes complete. What can never be one becomes U+FFFD, just as
 * if the whole text had been decoded at once. */
void tokenizer_stream_push(tokenizer_stream *stream, const char *bytes, size_t size, buffer *text);

/* Ends the text: an unfinished character becomes U+FFFD. */
void tokenizer_stream_flush(tokenizer_stream *stream, buffer *text);

#endif
