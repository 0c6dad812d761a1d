#include "base/token.h"

#include <assert.h>
#include <string.h>

#include "base/mem.h"

/* Copies to *cursor, and moves it past `room` bytes. */
static void *place(char **cursor, const void *source, size_t size, size_t room)
{
    char *start = *cursor;
    if (size)
        memcpy(start, source, size);
    *cursor += room;
    return start;
}

token_request *token_request_copy(const token_request *request)
{
    size_t used = request->token_count * sizeof(uint32_t);
    size_t room = ((size_t)request->prompt_count + request->max_tokens) * sizeof(uint32_t);
    size_t stops = request->stop_count * sizeof(uint32_t);
    size_t biases = request->sampling.bias_count * sizeof(token_value);
    const token_rules *rules = &request->rules;
    size_t allowed = rules->allowed_count * sizeof(uint32_t);
    size_t bad = rules->bad_count * sizeof(uint32_t);
    size_t grammar = rules->grammar_bytes;
    assert(used <= room);

    token_request *copy =
        mem_resize(NULL, 1, sizeof *copy + room + stops + biases + allowed + bad + grammar);
    char *cursor = (char *)(copy + 1);
    *copy = *request;
    copy->stop_tokens = place(&cursor, request->stop_tokens, stops, stops);
    copy->sampling.biases = place(&cursor, request->sampling.biases, biases, biases);
    copy->rules.allowed = place(&cursor, rules->allowed, allowed, allowed);
    copy->rules.bad_words = place(&cursor, rules->bad_words, bad, bad);
    copy->tokens = place(&cursor, request->tokens, used, room);
    copy->rules.grammar = grammar ? place(&cursor, rules->grammar, grammar, grammar) : NULL;
    return copy;
}

void token_request_append(token_request *copy, uint32_t token)
{
    assert(copy->token_count - copy->prompt_count < copy->max_tokens);
    ((uint32_t *)copy->tokens)[copy->token_count++] = token;
}
