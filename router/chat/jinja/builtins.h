/* builtins.h: filters, tests, methods and global functions. Each is a row in a table. */
#ifndef ROUTER_CHAT_JINJA_BUILTINS_H
#define ROUTER_CHAT_JINJA_BUILTINS_H

#include "router/chat/jinja/value.h"

enum { MAX_PARAMETERS = 4, VARIADIC = -1 };

typedef struct {
    value self;       /* What is filtered or tested, or has the method. */
    value positional; /* A tuple, whose items last only as long as the call. */
    dict keywords;

    /* Filled by jinja_invoke. */
    value arg[MAX_PARAMETERS]; /* By parameter; V_ABSENT if left out. */
    int variant;
} call;

typedef struct builtin {
    const char *name;
    value (*function)(run *r, const call *c);
    int variant;  /* Tells apart the rows that share a function. */
    int required; /* How many of the parameters; VARIADIC leaves the arguments to the function. */
    const char *parameters[MAX_PARAMETERS];
} builtin;

value jinja_invoke(run *r, const builtin *b, call *c);

/* A table ends with a row that has no name. NULL if the name is not in it. */
const builtin *jinja_find_builtin(const builtin *table, value name);

/* These fail on an unknown name. */
const builtin *jinja_filter(run *r, value name);
const builtin *jinja_test(run *r, value name);

/* These return NULL. */
const builtin *jinja_method(value self, value name);
const builtin *jinja_function(value name);

extern const builtin jinja_sequence_filters[];

static inline value argument_or(value argument, value fallback)
{
    return argument.kind == V_ABSENT ? fallback : argument;
}

#endif
