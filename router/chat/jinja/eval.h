/* eval.h: runs a tree. */
#ifndef ROUTER_CHAT_JINJA_EVAL_H
#define ROUTER_CHAT_JINJA_EVAL_H

#include "router/chat/jinja/parser.h"

/* Returns what the statements print. */
value jinja_execute(run *r, const node *body, const jinja_variable *variables, size_t count);

/* loop.index and the like. */
value jinja_loop_attribute(run *r, struct loop *l, value name);

#endif
