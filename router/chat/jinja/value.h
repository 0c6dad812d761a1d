/* value.h: Python's values, as far as a template can see them. They are passed by copy, and live
 * as long as the run. Only a namespace ever changes. */
#ifndef ROUTER_CHAT_JINJA_VALUE_H
#define ROUTER_CHAT_JINJA_VALUE_H

#include <string.h>

#include "router/chat/jinja/run.h"

typedef enum {
    V_ABSENT, /* An argument that was left out. No template sees one. */
    V_UNDEFINED,
    V_NONE,
    V_BOOL,
    V_INT,
    V_FLOAT,
    V_STRING,
    V_LIST,
    V_TUPLE,
    V_GENERATOR, /* What map and select give: always true, and without length or indices. */
    V_DICT,
    V_NAMESPACE,
    V_LOOP,
    V_MACRO,
    V_BUILTIN,
} value_kind;

typedef struct value {
    value_kind kind : 8;
    bool is_markup; /* Of a string from `safe` or `escape`: + escapes what it adds to one. */
    uint32_t size;  /* Bytes of `text`, or count of `items`. */
    union {
        int64_t integer; /* Of a bool too. */
        double real;
        const char *text; /* Valid UTF-8, unterminated. An undefined value holds its name. */
        const struct value *items;
        struct dict *dict;
        struct loop *loop;
        const struct node *macro;
        const struct builtin *builtin;
    };
    union {
        struct store *store;      /* Where `text` or `items` may grow in place, or NULL. */
        const char *digits;       /* Of a float that stands for a JSON integer beyond 64 bits. */
        struct scope *scope;      /* Where a macro was defined. */
        const struct value *self; /* What a method was taken from. */
    };
} value;

typedef struct {
    value key, item;
} pair;

/* In order of insertion. A zeroed dict is empty. */
typedef struct dict {
    pair *pairs;
    uint32_t count, capacity;
    uint32_t *slots; /* A hash table of 2 * capacity indices plus one. Small dicts have none. */
} dict;

#define NONE ((value){.kind = V_NONE})
#define EMPTY_LIST ((value){.kind = V_LIST})
#define EMPTY_STRING ((value){.kind = V_STRING, .text = ""})

/* The arguments of "%.*s" for a string in a message. */
#define SHOWN(v) (int)MIN((v).size, 400), (v).text

static inline value of_bool(bool truth)
{
    return (value){.kind = V_BOOL, .integer = truth};
}

static inline value of_int(int64_t integer)
{
    return (value){.kind = V_INT, .integer = integer};
}

static inline value of_float(double real)
{
    return (value){.kind = V_FLOAT, .real = real};
}

static inline value of_bytes(const char *text, size_t size)
{
    return (value){.kind = V_STRING, .size = size, .text = text};
}

static inline value of_text(const char *text)
{
    return of_bytes(text, strlen(text));
}

static inline value undefined_named(value name)
{
    value shown = name.kind == V_STRING ? name : of_text("the item");
    return (value){.kind = V_UNDEFINED, .size = shown.size, .text = shown.text};
}

static inline value with_kind(value v, value_kind kind)
{
    v.kind = kind;
    return v;
}

static inline value as_markup(value string)
{
    string.is_markup = true;
    return string;
}

static inline bool is_integral(value v)
{
    return v.kind == V_INT || v.kind == V_BOOL;
}

static inline bool is_number(value v)
{
    return is_integral(v) || v.kind == V_FLOAT;
}

static inline bool is_array(value v)
{
    return v.kind == V_LIST || v.kind == V_TUPLE;
}

static inline bool is_given(value argument)
{
    return argument.kind != V_ABSENT && argument.kind != V_NONE;
}

static inline double real_of(value number)
{
    return number.kind == V_FLOAT ? number.real : (double)number.integer;
}

static inline bool same_text(value a, value b)
{
    return a.size == b.size && memcmp(a.text, b.text, a.size) == 0;
}

static inline bool spells(value string, const char *word)
{
    return same_text(string, of_text(word));
}

/* Joins two strings, or two arrays. Growing one at either end takes amortised linear time. */
value jinja_concat(run *r, value a, value b);
void jinja_append(run *r, value *string, const char *bytes, size_t size); /* Copies them. */
void jinja_puts(run *r, value *string, const char *text);
void jinja_push(run *r, value *array, value item);
value jinja_tuple(run *r, const value *items, size_t count);

value jinja_dict(run *r);
const value *jinja_dict_find(run *r, const dict *d, value key); /* Or NULL. */
void jinja_dict_set(run *r, dict *d, value key, value item);
value jinja_dict_items(run *r, const dict *d); /* A list of tuples. */

value jinja_from_json(run *r, const cJSON *json);

bool jinja_truth(value v);

/* The items that a loop over the value visits, as a list. */
value jinja_iterate(run *r, value v);

/* Fails with "WHAT KIND", or says that the value is undefined. */
noreturn void jinja_refuse(run *r, const char *what, value v);
const char *jinja_kind_name(value v);
value jinja_need_string(run *r, value v);
int64_t jinja_need_int(run *r, value v);

#endif
