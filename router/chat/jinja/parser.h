/* parser.h: a template as a tree. */
#ifndef ROUTER_CHAT_JINJA_PARSER_H
#define ROUTER_CHAT_JINJA_PARSER_H

#include "router/chat/jinja/lexer.h"
#include "router/chat/jinja/operators.h"

/* Beside each kind, its syntax in terms of a node's fields. */
typedef enum {
    N_LITERAL,   /* name, which here is any value */
    N_VARIABLE,  /* name */
    N_LIST,      /* [list] */
    N_TUPLE,     /* (list) */
    N_DICT,      /* {list}, keys and items in turn */
    N_ATTRIBUTE, /* a.name */
    N_ITEM,      /* a[b] */
    N_SLICE,     /* a[list], three bounds */
    N_CALL,      /* a(list) */
    N_BUILTIN,   /* a|builtin(list), a is builtin(list) */
    N_KEYWORD,   /* name=a, an argument or a parameter; a parameter's `a` may be NULL */
    N_NOT,       /* not a */
    N_SIGN,      /* op a */
    N_AND,       /* a and b */
    N_OR,        /* a or b */
    N_OPERATE,   /* a op b */
    N_COMPARE,   /* a list, each of which is an N_OPERATE without `a` */
    N_CHOOSE,    /* b if a else c */
    N_CAPTURE,   /* the text that `list` prints */

    N_PRINT,    /* {{ a }}, and plain text */
    N_IF,       /* if a: list, else: c, which is an N_IF without `a`; elif: c */
    N_FOR,      /* for a in b if c: list, else: otherwise */
    N_SET,      /* set a = b */
    N_MACRO,    /* macro name(a): list */
    N_WITH,     /* with a, a list of N_SET: list */
    N_BREAK,    /* break */
    N_CONTINUE, /* continue */
} node_kind;

typedef struct node {
    node_kind kind;
    operation op;
    unsigned line;
    value name;
    const struct builtin *builtin;
    const struct node *a, *b, *c, *list, *otherwise;
    const struct node *next; /* In a list. */
} node;

/* The first statement, or NULL for an empty template. */
const node *jinja_parse(run *r, const lexeme *first);

#endif
