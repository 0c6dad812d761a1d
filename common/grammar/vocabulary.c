#include "grammar/vocabulary.h"

#include <assert.h>
#include <string.h>
#include <xxhash.h>

#include "base/utf8.h"
#include "grammar/edges.h"
#include "grammar/program.h"
#include "grammar/regex.h"

/* A token is in the first slice with a text that it begins. The narrow ones serve patterns. The
 * plain one is what both a JSON string and a dot take. */
static const char *const SHAPES[SLICE_REST] = {
    "[a-z]+",
    "[A-Za-z]+",
    " [a-z]+",
    " [A-Za-z]+",
    "_[A-Za-z]+",
    "\\.[A-Za-z]+",
    "[^\\x00-\\x7f\\s]+",
    " [^\\x00-\\x7f\\s]+",
    [SLICE_PLAIN] = "[^\"\\\\\\x00-\\x1f\\u2028\\u2029]+",
};

typedef struct {
    const uint8_t *bytes;
    uint32_t size, token, slice;
} spelling;

static const char *matching_bytes(const tokenizer *t, uint32_t token, size_t *size)
{
    *size = 0;
    return token >= tokenizer_size(t) || tokenizer_is_special(t, token)
               ? NULL
               : tokenizer_bytes(t, token, size);
}

uint64_t grammar_digest(const tokenizer *t)
{
    uint64_t sum = 0;
    for (uint32_t token = 0; token < tokenizer_size(t); token++) {
        size_t size;
        const char *bytes = matching_bytes(t, token, &size);
        sum += size ? XXH3_64bits_withSeed(bytes, size, token) : 0;
    }
    return sum;
}

static void compile_shapes(grammar_vocabulary *v)
{
    term_store *s = &v->shape_store;
    terms_init(s);
    for (uint32_t slice = 0; slice < SLICE_REST; slice++) {
        grammar_builder *b = grammar_builder_create();
        grammar_node root;
        buffer program = {0};
        bool compiled =
            !grammar_regex(b, SHAPES[slice], strlen(SHAPES[slice]), GRAMMAR_REGEX_WHOLE, &root) &&
            !grammar_builder_finish(b, root, &program) &&
            !program_load(s, program.data, program.size, &v->shapes[slice]);
        assert(compiled);
        buffer_free(&program);
        grammar_builder_destroy(b);
    }
    for (grammar_node n = 0; n < s->count; n++)
        edges_row(s, n);
    assert(!s->failure);
}

static bool begins(const term_store *s, grammar_node shape, const spelling *word)
{
    for (uint32_t i = 0; shape && i < word->size; i++)
        shape = edges_follow(&s->edges[s->terms[shape].row], word->bytes[i]);
    return shape;
}

static uint32_t sort_into_slice(grammar_vocabulary *v, const spelling *word)
{
    uint32_t length = 0, index = word->token / 32, bit = 1u << word->token % 32;
    for (uint32_t i = 0; i < word->size; i++)
        length += !utf8_continues(word->bytes[i]);
    for (uint32_t slice = 0; length <= SLICE_MAX_CHARACTERS && slice < SLICE_REST; slice++) {
        if (!begins(&v->shape_store, v->shapes[slice], word))
            continue;
        v->members[slice][index] |= bit;
        while (length <= SLICE_MAX_CHARACTERS)
            v->no_longer_than[length++][index] |= bit;
        return slice;
    }
    return SLICE_REST;
}

static int by_slice_and_bytes(const void *a, const void *b)
{
    const spelling *x = a, *y = b;
    if (x->slice != y->slice)
        return (int)x->slice - (int)y->slice;
    int order = memcmp(x->bytes, y->bytes, MIN(x->size, y->size));
    return order ? order : (x->size > y->size) - (x->size < y->size);
}

/* The sorted spellings that go on below a node. */
typedef struct {
    uint32_t first, end, depth;
} span;

static void build_tries(grammar_vocabulary *v, const spelling *words, uint32_t word_count)
{
    size_t most = SLICE_COUNT + v->bytes.size + 1;
    trie_node *nodes = mem_alloc(most, sizeof *nodes);
    span *spans = mem_alloc(most, sizeof *spans);
    uint32_t count = 0;
    for (uint32_t i = 0; count < SLICE_COUNT; count++) {
        spans[count].first = i;
        while (i < word_count && words[i].slice == count)
            i++;
        spans[count].end = i;
    }
    for (uint32_t parent = 0; parent < count; parent++) {
        nodes[parent].first_child = count;
        span all = spans[parent];
        for (uint32_t i = all.first; i < all.end; count++) {
            trie_node *child = &nodes[count];
            child->byte = words[i].bytes[all.depth];
            child->is_token = words[i].size == all.depth + 1;
            child->token = child->is_token ? words[i++].token : 0;
            uint32_t first = i;
            while (i < all.end && words[i].bytes[all.depth] == child->byte &&
                   words[i].size > all.depth + 1)
                i++;
            spans[count] = (span){first, i, all.depth + 1};
        }
    }
    nodes[count].first_child = count;
    v->nodes = mem_resize(nodes, count + 1, sizeof *nodes);
    free(spans);
}

grammar_vocabulary *grammar_vocabulary_create(const tokenizer *t, uint32_t vocab_size)
{
    grammar_vocabulary *v = mem_alloc(1, sizeof *v);
    v->token_count = vocab_size;
    v->word_count = howmany(vocab_size, 32);
    v->starts = mem_alloc((size_t)vocab_size + 1, sizeof *v->starts);
    for (uint32_t slice = 0; slice < SLICE_REST; slice++)
        v->members[slice] = mem_alloc(v->word_count, sizeof(uint32_t));
    for (uint32_t length = 0; length <= SLICE_MAX_CHARACTERS; length++)
        v->no_longer_than[length] = mem_alloc(v->word_count, sizeof(uint32_t));
    compile_shapes(v);

    spelling *words = mem_alloc(vocab_size, sizeof *words);
    uint32_t count = 0;
    for (uint32_t token = 0; token < vocab_size; token++) {
        size_t size;
        const char *bytes = matching_bytes(t, token, &size);
        buffer_append(&v->bytes, bytes, size);
        v->starts[token + 1] = v->bytes.size;
        if (size) {
            spelling *word = &words[count++];
            *word = (spelling){(const uint8_t *)bytes, size, .token = token};
            word->slice = sort_into_slice(v, word);
        }
    }
    qsort(words, count, sizeof *words, by_slice_and_bytes);
    build_tries(v, words, count);
    free(words);
    return v;
}

void grammar_vocabulary_destroy(grammar_vocabulary *v)
{
    if (!v)
        return;
    for (uint32_t slice = 0; slice < SLICE_REST; slice++)
        free(v->members[slice]);
    for (uint32_t length = 0; length <= SLICE_MAX_CHARACTERS; length++)
        free(v->no_longer_than[length]);
    terms_free(&v->shape_store);
    buffer_free(&v->bytes);
    free(v->starts);
    free(v->nodes);
    free(v);
}
