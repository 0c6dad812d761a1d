#include "tokenizer/added.h"

#include <utf8proc.h>

#include "base/mem.h"
#include "base/utf8.h"

typedef struct added_node {
    uint32_t child, sibling;
    added_token token; /* That ends here; its id may be TOKENIZER_NONE. */
    char byte;
} added_node;

static uint32_t find_child(const added_set *set, uint32_t parent, char byte)
{
    if (!parent)
        return set->roots[(uint8_t)byte];
    uint32_t node = set->nodes[parent].child;
    while (node && set->nodes[node].byte != byte)
        node = set->nodes[node].sibling;
    return node;
}

static uint32_t add_child(added_set *set, uint32_t parent, char byte)
{
    uint32_t node = ++set->count;
    if (node >= set->capacity) {
        set->capacity = 2 * node;
        set->nodes = mem_resize(set->nodes, set->capacity, sizeof *set->nodes);
    }
    uint32_t *first = parent ? &set->nodes[parent].child : &set->roots[(uint8_t)byte];
    set->nodes[node] = (added_node){.sibling = *first, .token.id = TOKENIZER_NONE, .byte = byte};
    *first = node;
    return node;
}

void added_insert(added_set *set, const char *text, size_t size, added_token token)
{
    uint32_t node = 0;
    for (size_t i = 0; i < size; i++) {
        uint32_t child = find_child(set, node, text[i]);
        node = child ? child : add_child(set, node, text[i]);
    }
    set->nodes[node].token = token;
}

void added_free(added_set *set)
{
    free(set->nodes);
}

static bool is_space(utf8proc_int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    return (c >= '\t' && c <= '\r') || c == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Letters, marks, digits, connectors such as _, and the two joiners. */
static bool is_word(utf8proc_int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || c == 0x200C || c == 0x200D;
}

/* The size of the character that starts at an offset, if there is one and it passes; else 0. */
static size_t size_after(const char *text, size_t size, size_t at, bool (*passes)(utf8proc_int32_t))
{
    if (at == size)
        return 0;
    utf8proc_int32_t c;
    size_t step = utf8proc_iterate((const utf8proc_uint8_t *)text + at, size - at, &c);
    return passes(c) ? step : 0;
}

/* The same for the character that ends there. */
static size_t size_before(const char *text, size_t at, bool (*passes)(utf8proc_int32_t))
{
    if (at == 0)
        return 0;
    size_t start = at - 1;
    while (utf8_continues(text[start]))
        start--;
    return size_after(text, at, start, passes);
}

static const added_token *longest_at(const added_set *set, const char *text, size_t size,
                                     size_t start, size_t *end)
{
    const added_token *longest = NULL;
    uint32_t node = 0;
    for (size_t i = start; i < size && (node = find_child(set, node, text[i])); i++)
        if (set->nodes[node].token.id != TOKENIZER_NONE) {
            longest = &set->nodes[node].token;
            *end = i + 1;
        }
    return longest;
}

/* Skips the bytes that start no token, but never the last. */
static size_t skip_plain(const added_set *set, const uint8_t *text, size_t size, size_t at)
{
    const uint32_t *roots = set->roots;
    while (at + 4 < size &&
           !(roots[text[at]] | roots[text[at + 1]] | roots[text[at + 2]] | roots[text[at + 3]]))
        at += 4;
    while (at + 1 < size && !roots[text[at]])
        at++;
    return at;
}

bool added_find(const added_set *set, const char *text, size_t size, size_t from,
                added_match *match)
{
    for (size_t start = from, end; set->count && start < size; start = end) {
        start = skip_plain(set, (const uint8_t *)text, size, start);
        end = start + 1;
        const added_token *token = longest_at(set, text, size, start, &end);
        if (!token || (token->single_word &&
                       (size_before(text, start, is_word) || size_after(text, size, end, is_word))))
            continue;
        size_t step;
        while (token->lstrip && start > from && (step = size_before(text, start, is_space)))
            start -= step;
        while (token->rstrip && (step = size_after(text, size, end, is_space)))
            end += step;
        *match = (added_match){start, end, token->id};
        return true;
    }
    return false;
}
