/* lexer.h: cuts a template into lexemes. Comments, raw blocks and whitespace control end here. */
#ifndef ROUTER_CHAT_JINJA_LEXER_H
#define ROUTER_CHAT_JINJA_LEXER_H

#include "router/chat/jinja/value.h"

typedef enum {
    L_END,
    L_TEXT,
    L_WORD, /* A name, an operator, or a tag's delimiter without its sign. */
    L_LITERAL,
} lexeme_kind;

typedef struct lexeme {
    lexeme_kind kind;
    bool is_name;
    unsigned line;
    value source;
    value literal;
    const struct lexeme *next; /* The L_END that closes the list points to itself. */
} lexeme;

/* The result does not point into the source. */
const lexeme *jinja_lex(run *r, const char *source, size_t size);

#endif
