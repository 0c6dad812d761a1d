/* operators.h: what Python's operators do to values. */
#ifndef ROUTER_CHAT_JINJA_OPERATORS_H
#define ROUTER_CHAT_JINJA_OPERATORS_H

#include "router/chat/jinja/value.h"

typedef enum {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_JOIN,
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_GREATER,
    OP_AT_LEAST,
    OP_IN,
    OP_NOT_IN,
} operation;

extern const char *const jinja_symbols[OP_NOT_IN + 1];

value jinja_operate(run *r, operation op, value a, value b); /* Up to OP_JOIN. */
bool jinja_compare(run *r, operation op, value a, value b);  /* From OP_EQUAL on. */
bool jinja_equal(run *r, value a, value b);

/* v.name prefers a method to a dict's item, and v[key] an item to a method. Either gives an
 * undefined value if there is neither. */
value jinja_attribute(run *r, value v, value name);
value jinja_item(run *r, value v, value key);
value jinja_slice(run *r, value v, value start, value stop, value step);

/* A stable sort of pairs by their keys. */
void jinja_sort(run *r, pair *pairs, size_t count, bool reverse);

#endif
