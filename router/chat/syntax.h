/* syntax.h: how each family of models writes its tool calls. One table serves the parser, which is
 * lenient, and the grammar that forces a call, which is not. */
#ifndef ROUTER_CHAT_SYNTAX_H
#define ROUTER_CHAT_SYNTAX_H

#include <stddef.h>

#include "router/chat/parsing.h"

enum { CHAT_MAX_NAME_BYTES = 256, CHAT_CLOSERS = 3 };

typedef struct {
    /* For reading. A marker may be NULL, and none starts with another. */
    const char *lead;                  /* May come before the first call. */
    const char *open;                  /* Begins a call. */
    bool is_bare;                      /* So does `{`, at the start or after a call. */
    const char *separator;             /* With none, a call is a JSON object that holds its name. */
    bool is_name_first;                /* Before the separator; else the call's type is. */
    const char *closers[CHAT_CLOSERS]; /* May follow a call. The first ends it. */

    /* For writing. */
    const char *first, *before_name, *after_name, *after_arguments, *between, *last;
} chat_syntax;

/* Not for CHAT_TOOLS_NONE. */
const chat_syntax *chat_syntax_of(chat_tool_style style);

/* Whether every syntax can carry this name as it is. */
bool chat_is_function_name(const char *name, size_t size);

#endif
