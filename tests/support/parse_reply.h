/* parse_reply.h: what chat_parser makes of a text, in a form that tests can compare. */
#ifndef TESTS_SUPPORT_PARSE_REPLY_H
#define TESTS_SUPPORT_PARSE_REPLY_H

#include "router/chat/parser.h"
#include "tests/support/dice.h"

/* Appends the runs of UTF-8 text as R(reasoning) C(content) F(name) A(arguments), with no blanks
 * between, and then `!` if it ends inside a call. It is pushed in pieces of 1 to most_bytes,
 * rounded up to whole characters; with 0, in one. Asserts what text.h and assistant.c rely on. */
void parse_reply(const chat_parsing *parsing, const char *text, size_t size, size_t most_bytes,
                 dice *d, buffer *out);

#endif
