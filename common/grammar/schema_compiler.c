/* The compiler's refusals, its budget and its memory. */
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "grammar/schema_parts.h"

enum { MAX_SHOWN_BYTES = 300 };

static bool find_place(const cJSON *from, const cJSON *where, buffer *place)
{
    if (from == where)
        return true;
    size_t size = place->size, index = 0;
    for (const cJSON *member = from->child; member; member = member->next, index++) {
        if (member != where && !member->child)
            continue;
        if (cJSON_IsObject(from))
            buffer_printf(place, "/%.60s", member->string);
        else
            buffer_printf(place, "/%zu", index);
        if (find_place(member, where, place))
            return true;
        buffer_truncate(place, size);
    }
    return false;
}

void schema_refuse(schema_compiler *c, const cJSON *where, const char *format, ...)
{
    if (c->refused)
        return;
    c->refused = true;

    char words[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);

    buffer place = {0};
    if (where && find_place(c->root, where, &place)) {
        size_t cut = place.size > MAX_SHOWN_BYTES ? place.size - MAX_SHOWN_BYTES : 0;
        status_set_message("at #%s%s, %s", cut ? "..." : "", buffer_text(&place) + cut, words);
    } else {
        status_set_message("%s", words);
    }
    buffer_free(&place);
}

bool schema_spend(schema_compiler *c, uint64_t steps)
{
    grammar_builder_spend(c->b, steps);
    if (grammar_builder_is_spoiled(c->b))
        schema_refuse(c, NULL,
                      "the schema is too complex: make it smaller, or combine fewer 'anyOf', "
                      "'oneOf' and 'pattern'");
    return !c->refused;
}

typedef struct {
    const void *owner, *key;
    size_t size;
    void *value;
} slot;

static int compare_slots(const void *left, const void *right)
{
    const slot *x = left, *y = right;
    if (x->owner != y->owner)
        return (uintptr_t)x->owner < (uintptr_t)y->owner ? -1 : 1;
    if (x->size != y->size)
        return x->size < y->size ? -1 : 1;
    return memcmp(x->key, y->key, x->size);
}

/* A balanced tree, so that no choice of names makes it slow. */
static slot *find_slot(schema_compiler *c, const slot *wanted)
{
    schema_spend(c, 3 + wanted->size / 16);
    slot **found = tfind(wanted, &c->slots, compare_slots);
    return found ? *found : NULL;
}

void *schema_find(schema_compiler *c, const void *owner, const void *key, size_t size)
{
    const slot *found = find_slot(c, &(slot){owner, key, size, NULL});
    return found ? found->value : NULL;
}

void **schema_slot(schema_compiler *c, const void *owner, const void *key, size_t size)
{
    slot *found = find_slot(c, &(slot){owner, key, size, NULL});
    if (!found) {
        schema_spend(c, 10 + size / 4);
        found = arena_alloc(&c->memory, 1, sizeof *found);
        *found = (slot){owner, arena_copy(&c->memory, key, size), size, NULL};
        if (!tsearch(found, &c->slots, compare_slots))
            schema_refuse(c, NULL, "out of memory");
    }
    return &found->value;
}

static void leave_to_arena(void *entry)
{
    (void)entry;
}

void schema_compiler_free(schema_compiler *c)
{
    tdestroy(c->slots, leave_to_arena);
    arena_free(&c->memory);
}

grammar_node schema_text(schema_compiler *c, const char *text)
{
    size_t size = strlen(text);
    return schema_spend(c, size) ? grammar_literal(c->b, text, size) : GRAMMAR_NOTHING;
}

grammar_node schema_maybe(schema_compiler *c, grammar_node x)
{
    return grammar_either(c->b, GRAMMAR_EMPTY, x);
}

grammar_node schema_join(schema_compiler *c, grammar_node x, grammar_node y, grammar_node z)
{
    schema_spend(c, 2);
    return grammar_then(c->b, x, grammar_then(c->b, y, z));
}
