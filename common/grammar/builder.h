/* builder.h: a language of byte strings, put together from smaller ones.
 *
 * No call fails. One that would pass a limit spoils the builder, which `finish` reports. */
#ifndef GRAMMAR_BUILDER_H
#define GRAMMAR_BUILDER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

typedef struct grammar_builder grammar_builder;

/* A language. It may be used any number of times, and equal calls give the same node. */
typedef uint32_t grammar_node;

enum {
    GRAMMAR_NOTHING, /* Has no text. */
    GRAMMAR_EMPTY,   /* Has only the empty text. */
};

#define GRAMMAR_UNBOUNDED UINT32_MAX

grammar_builder *grammar_builder_create(void);
void grammar_builder_destroy(grammar_builder *b);

/* For a compiler that would otherwise go on for long. */
bool grammar_builder_is_spoiled(const grammar_builder *b);

/* Counts a compiler's own work against the builder's limit, in steps of a few nanoseconds. */
void grammar_builder_spend(grammar_builder *b, size_t work);

grammar_node grammar_literal(grammar_builder *b, const void *bytes, size_t size);
grammar_node grammar_byte_range(grammar_builder *b, uint8_t first, uint8_t last);
grammar_node grammar_then(grammar_builder *b, grammar_node x, grammar_node y);
grammar_node grammar_either(grammar_builder *b, grammar_node x, grammar_node y);

/* It is counted, not unrolled, so large bounds cost nothing. */
grammar_node grammar_repeat(grammar_builder *b, grammar_node x, uint32_t min, uint32_t max);

/* The texts of x that y has too, and those that y lacks. Neither may hold a rule. With no such
 * text they give GRAMMAR_NOTHING. */
grammar_node grammar_both(grammar_builder *b, grammar_node x, grammar_node y);
grammar_node grammar_except(grammar_builder *b, grammar_node x, grammar_node y);

/* A rule may be used before it is defined, and so within itself, though not as its own start. */
grammar_node grammar_declare(grammar_builder *b);
void grammar_define(grammar_builder *b, grammar_node rule, grammar_node body);

/* Appends a program for grammar.h. STATUS_INVALID, with words for a client: the language has no
 * text, a rule starts with itself, or a limit was passed. */
status grammar_builder_finish(grammar_builder *b, grammar_node root, buffer *program);

#endif
