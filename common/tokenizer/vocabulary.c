#include "tokenizer/vocabulary.h"

#include <string.h>
#include <xxhash.h>

#include "base/mem.h"

/* The byte that a character spells, or -1. Printable Latin-1 spells itself; the other 68 bytes
 * follow in order from U+0100. */
static int spelled_byte(unsigned c)
{
    if ((c >= '!' && c <= '~') || (c >= 0xA1 && c <= 0xFF && c != 0xAD))
        return (int)c;
    if (c >= 0x100 && c <= 0x120)
        return (int)(c - 0x100);
    if (c >= 0x121 && c <= 0x142)
        return (int)(c - 0x121 + 0x7F);
    return c == 0x143 ? 0xAD : -1;
}

/* Writes the bytes that a name spells. False if it is literal. */
static bool unspell(const char *name, size_t size, char *bytes, size_t *count)
{
    size_t n = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned c = (uint8_t)name[i];
        if (c >= 0xC2 && c <= 0xC5 && i + 1 < size)
            c = (c & 0x1F) << 6 | ((uint8_t)name[++i] & 0x3F);
        else if (c >= 0x80)
            return false;
        int byte = spelled_byte(c);
        if (byte < 0)
            return false;
        bytes[n++] = (char)byte;
    }
    *count = n;
    return n > 0;
}

/* The slot that holds this token, or the empty one that would. */
static uint32_t *find_slot(const vocabulary *v, const char *bytes, size_t size, bool literal)
{
    size_t mask = 2 * (size_t)v->capacity - 1;
    for (size_t i = XXH3_64bits(bytes, size) & mask;; i = (i + 1) & mask) {
        if (v->slots[i] == TOKENIZER_NONE)
            return &v->slots[i];
        const vocabulary_token *token = &v->tokens[v->slots[i]];
        if (token->size == size && token->literal == literal &&
            memcmp(v->bytes.data + token->offset, bytes, size) == 0)
            return &v->slots[i];
    }
}

static void index_token(vocabulary *v, uint32_t id)
{
    const vocabulary_token *token = &v->tokens[id];
    *find_slot(v, v->bytes.data + token->offset, token->size, token->literal) = id;
}

static void reserve(vocabulary *v, uint32_t count)
{
    v->capacity = 256;
    while (v->capacity < count)
        v->capacity *= 2;
    v->tokens = mem_resize(v->tokens, v->capacity, sizeof *v->tokens);
    v->slots = mem_resize(v->slots, 2 * (size_t)v->capacity, sizeof *v->slots);
    memset(v->slots, 0xFF, 2 * (size_t)v->capacity * sizeof *v->slots);
    for (uint32_t id = 0; id < v->count; id++)
        index_token(v, id);
}

static void store(vocabulary *v, uint32_t id, const char *bytes, size_t size, bool literal)
{
    v->tokens[id] = (vocabulary_token){v->bytes.size, size, literal, false};
    buffer_append(&v->bytes, bytes, size);
    index_token(v, id);
}

static status load_token(vocabulary *v, const cJSON *entry, buffer *name)
{
    int64_t id;
    if (!json_to_int64(entry, &id) || id < 0 || id >= v->count || v->tokens[id].size)
        return FAIL(STATUS_INVALID,
                    "model.vocab must use each id from 0 to %u once, but does not at \"%.80s\"",
                    v->count - 1, entry->string);
    buffer_truncate(name, 0);
    json_append_bytes(name, entry->string);
    if (name->size == 0 || name->size > VOCABULARY_MAX_NAME_BYTES)
        return FAIL(STATUS_INVALID, "token %u of model.vocab has %zu bytes; it may have 1 to %d",
                    (unsigned)id, name->size, VOCABULARY_MAX_NAME_BYTES);

    char bytes[VOCABULARY_MAX_NAME_BYTES];
    size_t size;
    if (unspell(name->data, name->size, bytes, &size))
        store(v, id, bytes, size, false);
    else
        store(v, id, name->data, name->size, true);
    return STATUS_OK;
}

status vocabulary_load(vocabulary *v, const cJSON *names)
{
    uint32_t count = cJSON_IsObject(names) ? cJSON_GetArraySize(names) : 0;
    if (count == 0)
        return FAIL(STATUS_INVALID, "model.vocab must be an object of tokens and their ids");
    reserve(v, count);
    memset(v->tokens, 0, count * sizeof *v->tokens);
    v->count = count;

    buffer name = {0};
    status s = STATUS_OK;
    for (const cJSON *entry = names->child; entry && s == STATUS_OK; entry = entry->next)
        s = load_token(v, entry, &name);
    buffer_free(&name);
    return s;
}

void vocabulary_free(vocabulary *v)
{
    buffer_free(&v->bytes);
    free(v->tokens);
    free(v->slots);
}

uint32_t vocabulary_find_name(const vocabulary *v, const char *name, size_t size)
{
    char bytes[VOCABULARY_MAX_NAME_BYTES];
    size_t count;
    uint32_t id = TOKENIZER_NONE;
    if (size <= sizeof bytes && unspell(name, size, bytes, &count))
        id = *find_slot(v, bytes, count, false);
    return id != TOKENIZER_NONE ? id : *find_slot(v, name, size, true);
}

uint32_t vocabulary_find_bytes(const vocabulary *v, const char *bytes, size_t size)
{
    return *find_slot(v, bytes, size, false);
}

uint32_t vocabulary_add(vocabulary *v, const char *text, size_t size)
{
    if (v->count == v->capacity)
        reserve(v, v->count + 1);
    store(v, v->count, text, size, true);
    return v->count++;
}
