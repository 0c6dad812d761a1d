#include "grammar/builder.h"

#include "grammar/program.h"
#include "grammar/prune.h"

struct grammar_builder {
    term_store store;
};

grammar_builder *grammar_builder_create(void)
{
    grammar_builder *b = mem_alloc(1, sizeof *b);
    terms_init(&b->store);
    return b;
}

void grammar_builder_destroy(grammar_builder *b)
{
    if (b)
        terms_free(&b->store);
    free(b);
}

bool grammar_builder_is_spoiled(const grammar_builder *b)
{
    return b->store.failure;
}

void grammar_builder_spend(grammar_builder *b, size_t work)
{
    terms_spend(&b->store, work);
}

grammar_node grammar_literal(grammar_builder *b, const void *bytes, size_t size)
{
    grammar_node rest = GRAMMAR_EMPTY;
    for (size_t i = size; i > 0 && rest; i--) {
        uint8_t byte = ((const uint8_t *)bytes)[i - 1];
        rest = grammar_then(b, grammar_byte_range(b, byte, byte), rest);
    }
    return rest;
}

grammar_node grammar_byte_range(grammar_builder *b, uint8_t first, uint8_t last)
{
    return terms_make(&b->store, TERM_RANGE, first, last, 0);
}

grammar_node grammar_then(grammar_builder *b, grammar_node x, grammar_node y)
{
    return terms_make(&b->store, TERM_THEN, x, y, 0);
}

grammar_node grammar_either(grammar_builder *b, grammar_node x, grammar_node y)
{
    return terms_make(&b->store, TERM_EITHER, x, y, 0);
}

grammar_node grammar_repeat(grammar_builder *b, grammar_node x, uint32_t min, uint32_t max)
{
    return terms_make(&b->store, TERM_REPEAT, x, min, max);
}

static grammar_node product(term_store *s, term_kind kind, grammar_node x, grammar_node y)
{
    if (s->terms[x].has_rule || s->terms[y].has_rule)
        terms_fail(s, "intersects a recursive part");
    return prune_dead(s, terms_make(s, kind, x, y, 0));
}

grammar_node grammar_both(grammar_builder *b, grammar_node x, grammar_node y)
{
    return product(&b->store, TERM_BOTH, x, y);
}

grammar_node grammar_except(grammar_builder *b, grammar_node x, grammar_node y)
{
    return product(&b->store, TERM_EXCEPT, x, y);
}

grammar_node grammar_declare(grammar_builder *b)
{
    return terms_add_rule(&b->store, false); /* Loading finds out whether it is nullable. */
}

void grammar_define(grammar_builder *b, grammar_node rule, grammar_node body)
{
    if (rule != GRAMMAR_NOTHING) /* As a spoiled builder declares. */
        b->store.terms[rule].x = body;
}

status grammar_builder_finish(grammar_builder *b, grammar_node root, buffer *program)
{
    TRY(terms_status(&b->store));
    size_t start = program->size;
    program_write(&b->store, root, program);

    /* What a worker would refuse is refused here, by the same code. */
    term_store trial;
    terms_init(&trial);
    status result = program_load(&trial, program->data + start, program->size - start, &root);
    terms_free(&trial);
    if (result != STATUS_OK)
        buffer_truncate(program, start);
    return result;
}
