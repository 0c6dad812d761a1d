/* print.h: values as text, spelled as Python spells them. */
#ifndef ROUTER_CHAT_JINJA_PRINT_H
#define ROUTER_CHAT_JINJA_PRINT_H

#include "router/chat/jinja/value.h"

/* The options of json.dumps. */
typedef struct {
    value indent; /* A string, or none for one line. */
    value comma, colon;
    bool sort_keys, ensure_ascii;
} json_style;

value jinja_str(run *r, value v);
value jinja_repr(run *r, value v);
value jinja_json(run *r, value v, const json_style *style);

/* `pattern % arguments`, with a tuple, and pattern.format(*arguments, **keywords). */
value jinja_format_percent(run *r, value pattern, value arguments);
value jinja_format_braces(run *r, value pattern, value arguments, const dict *keywords);

#endif
