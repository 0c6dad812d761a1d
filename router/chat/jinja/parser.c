/* parser.c: recursive descent, with Jinja's precedence. */
#include "router/chat/jinja/parser.h"

#include "router/chat/jinja/builtins.h"

typedef struct {
    run *r;
    const lexeme *at;
    bool in_loop;
} parser;

/* A list of nodes that is being built. A zeroed one is empty. */
typedef struct {
    node *first, *last;
} chain;

static void link_node(chain *c, node *n)
{
    if (c->last)
        c->last->next = n;
    else
        c->first = n;
    c->last = n;
}

static node *make(parser *p, node_kind kind, const node *a)
{
    node *n = jinja_alloc(p->r, 1, sizeof *n);
    *n = (node){.kind = kind, .line = p->r->line, .a = a};
    return n;
}

static node *make_literal(parser *p, value v)
{
    node *n = make(p, N_LITERAL, NULL);
    n->name = v;
    n->name.store = NULL; /* Threads share the tree, so nothing in it may grow. */
    return n;
}

static const lexeme *advance(parser *p)
{
    const lexeme *taken = p->at;
    p->r->line = taken->line;
    p->at = taken->next;
    return taken;
}

static bool is_word(const lexeme *x, const char *word)
{
    return x->kind == L_WORD && spells(x->source, word);
}

static bool take(parser *p, const char *word)
{
    bool found = is_word(p->at, word);
    if (found)
        advance(p);
    return found;
}

static noreturn void unexpected(parser *p, const char *wanted)
{
    value found = advance(p)->source;
    jinja_fail(p->r, "expected %s, found '%.*s'", wanted, SHOWN(found));
}

static void expect(parser *p, const char *word)
{
    if (take(p, word))
        return;
    buffer_truncate(&p->r->scratch, 0);
    buffer_printf(&p->r->scratch, "'%s'", word);
    unexpected(p, p->r->scratch.data);
}

static value expect_name(parser *p)
{
    if (!p->at->is_name)
        unexpected(p, "a name");
    return advance(p)->source;
}

/* Steps to the next item between brackets, if there is one. A comma may trail. */
static bool more_items(parser *p, const chain *items, const char *closing)
{
    if (!items->first || take(p, ","))
        return !take(p, closing);
    expect(p, closing);
    return false;
}

static node *parse_expression(parser *p);

/* One item, or with commas a tuple of them. */
static node *parse_tuple(parser *p, node *(*parse_item)(parser *p))
{
    chain items = {0};
    link_node(&items, parse_item(p));
    if (!is_word(p->at, ","))
        return items.first;
    while (take(p, ",") && !is_word(p->at, ")") && !is_word(p->at, "%}") && !is_word(p->at, "}}"))
        link_node(&items, parse_item(p));
    node *n = make(p, N_TUPLE, NULL);
    n->list = items.first;
    return n;
}

static node *parse_collection(parser *p, node_kind kind, const char *closing)
{
    node *n = make(p, kind, NULL);
    chain items = {0};
    while (more_items(p, &items, closing)) {
        link_node(&items, parse_expression(p));
        if (kind == N_DICT) {
            expect(p, ":");
            link_node(&items, parse_expression(p));
        }
    }
    n->list = items.first;
    return n;
}

static node *parse_variable(parser *p)
{
    value name = expect_name(p);
    node *n = make(p, N_VARIABLE, NULL);
    n->name = name;
    return n;
}

static node *parse_primary(parser *p)
{
    if (p->at->kind == L_LITERAL) {
        value v = advance(p)->literal;
        while (v.kind == V_STRING && p->at->literal.kind == V_STRING)
            v = jinja_concat(p->r, v, advance(p)->literal);
        return make_literal(p, v);
    }
    if (take(p, "true") || take(p, "True"))
        return make_literal(p, of_bool(true));
    if (take(p, "false") || take(p, "False"))
        return make_literal(p, of_bool(false));
    if (take(p, "none") || take(p, "None"))
        return make_literal(p, NONE);
    if (p->at->is_name)
        return parse_variable(p);
    if (take(p, "["))
        return parse_collection(p, N_LIST, "]");
    if (take(p, "{"))
        return parse_collection(p, N_DICT, "}");
    if (!take(p, "("))
        unexpected(p, "an expression");
    node *n = is_word(p->at, ")") ? make(p, N_TUPLE, NULL) : parse_tuple(p, parse_expression);
    expect(p, ")");
    return n;
}

/* name=default; without the default too, if that is optional. */
static node *parse_keyword(parser *p)
{
    node *n = parse_variable(p);
    n->kind = N_KEYWORD;
    n->a = take(p, "=") ? parse_expression(p) : NULL;
    return n;
}

static node *parse_arguments(parser *p)
{
    chain arguments = {0};
    while (more_items(p, &arguments, ")")) {
        if (p->at->is_name && is_word(p->at->next, "="))
            link_node(&arguments, parse_keyword(p));
        else if (arguments.last && arguments.last->kind == N_KEYWORD)
            unexpected(p, "a keyword argument");
        else
            link_node(&arguments, parse_expression(p));
    }
    return arguments.first;
}

static node *parse_bound(parser *p)
{
    bool omitted = is_word(p->at, ":") || is_word(p->at, "]");
    return omitted ? make_literal(p, NONE) : parse_expression(p);
}

static node *parse_subscript(parser *p, const node *subject)
{
    node *n = make(p, N_ITEM, subject);
    node *first = is_word(p->at, ":") ? parse_bound(p) : parse_expression(p);
    if (take(p, ":")) {
        node *stop = parse_bound(p);
        stop->next = take(p, ":") ? parse_bound(p) : make_literal(p, NONE);
        first->next = stop;
        n->kind = N_SLICE;
        n->list = first;
    } else {
        n->b = first;
    }
    expect(p, "]");
    return n;
}

static node *parse_postfix(parser *p, node *n)
{
    for (;;) {
        if (take(p, "[")) {
            n = parse_subscript(p, n);
        } else if (take(p, "(")) {
            n = make(p, N_CALL, n);
            n->list = parse_arguments(p);
        } else if (!take(p, ".")) {
            return n;
        } else if (p->at->literal.kind == V_INT) {
            n = make(p, N_ITEM, n);
            n->b = parse_primary(p);
        } else {
            n = make(p, N_ATTRIBUTE, n);
            n->name = expect_name(p);
        }
    }
}

static node *parse_filter(parser *p, const node *subject)
{
    node *n = make(p, N_BUILTIN, subject);
    n->builtin = jinja_filter(p->r, expect_name(p));
    n->list = take(p, "(") ? parse_arguments(p) : NULL;
    return n;
}

static node *parse_test(parser *p, const node *subject)
{
    bool negated = take(p, "not");
    node *n = make(p, N_BUILTIN, subject);
    n->builtin = jinja_test(p->r, expect_name(p));
    const lexeme *x = p->at;
    if (take(p, "("))
        n->list = parse_arguments(p);
    else if (x->is_name ? !is_word(x, "else") && !is_word(x, "or") && !is_word(x, "and")
                        : x->kind == L_LITERAL || is_word(x, "[") || is_word(x, "{"))
        n->list = parse_postfix(p, parse_primary(p));
    return negated ? make(p, N_NOT, n) : n;
}

static bool take_operator(parser *p, operation first, operation last, operation *op)
{
    for (*op = first; *op <= last; ++*op)
        if (take(p, jinja_symbols[*op]))
            return true;
    return false;
}

static node *parse_signed(parser *p)
{
    operation op;
    if (!take_operator(p, OP_ADD, OP_SUBTRACT, &op))
        return parse_postfix(p, parse_primary(p));
    descend(p->r);
    node *n = make(p, N_SIGN, parse_signed(p));
    ascend(p->r);
    n->op = op;
    return n;
}

static node *parse_filtered(parser *p)
{
    for (node *n = parse_signed(p);;) {
        if (take(p, "|"))
            n = parse_filter(p, n);
        else if (take(p, "is"))
            n = parse_test(p, n);
        else
            return n;
    }
}

static node *parse_arithmetic(parser *p, size_t level)
{
    static const operation loosest_first[][2] = {
        {OP_ADD, OP_SUBTRACT}, {OP_JOIN, OP_JOIN}, {OP_MULTIPLY, OP_MODULO}, {OP_POWER, OP_POWER}};
    if (level == COUNT_OF(loosest_first))
        return parse_filtered(p);
    node *n = parse_arithmetic(p, level + 1);
    for (operation op; take_operator(p, loosest_first[level][0], loosest_first[level][1], &op);) {
        n = make(p, N_OPERATE, n);
        n->op = op;
        n->b = parse_arithmetic(p, level + 1);
    }
    return n;
}

static node *parse_comparison(parser *p)
{
    node *first = parse_arithmetic(p, 0);
    chain links = {0};
    for (operation op;;) {
        if (is_word(p->at->next, "in") && take(p, "not") && take(p, "in"))
            op = OP_NOT_IN;
        else if (!take_operator(p, OP_EQUAL, OP_IN, &op))
            break;
        node *link = make(p, N_OPERATE, NULL);
        link->op = op;
        link->b = parse_arithmetic(p, 0);
        link_node(&links, link);
    }
    if (!links.first)
        return first;
    node *n = make(p, N_COMPARE, first);
    n->list = links.first;
    return n;
}

static node *parse_not(parser *p)
{
    descend(p->r);
    node *n = take(p, "not") ? make(p, N_NOT, parse_not(p)) : parse_comparison(p);
    ascend(p->r);
    return n;
}

static node *parse_and(parser *p)
{
    node *n = parse_not(p);
    while (take(p, "and")) {
        n = make(p, N_AND, n);
        n->b = parse_not(p);
    }
    return n;
}

static node *parse_or(parser *p)
{
    node *n = parse_and(p);
    while (take(p, "or")) {
        n = make(p, N_OR, n);
        n->b = parse_and(p);
    }
    return n;
}

static node *parse_expression(parser *p)
{
    node *n = parse_or(p);
    descend(p->r);
    while (take(p, "if")) {
        node *choice = make(p, N_CHOOSE, parse_or(p));
        choice->b = n;
        choice->c = take(p, "else")
                        ? parse_expression(p)
                        : make_literal(p, undefined_named(of_text("an if without an else")));
        n = choice;
    }
    ascend(p->r);
    return n;
}

static node *parse_statement(parser *p);

static bool ends_body(const lexeme *x)
{
    const lexeme *tag = x->next;
    return x->kind == L_END ||
           (is_word(x, "{%") && tag->is_name &&
            (is_word(tag, "else") || is_word(tag, "elif") ||
             (tag->source.size > 3 && memcmp(tag->source.text, "end", 3) == 0)));
}

/* Stops at the end, or at the name of a tag that ends a body. */
static node *parse_statements(parser *p)
{
    chain body = {0};
    descend(p->r);
    while (!ends_body(p->at))
        link_node(&body, parse_statement(p));
    ascend(p->r);
    take(p, "{%");
    return body.first;
}

static node *parse_body(parser *p, bool in_loop)
{
    bool outer = p->in_loop;
    take(p, ":");
    expect(p, "%}");
    p->in_loop = in_loop;
    node *body = parse_statements(p);
    p->in_loop = outer;
    return body;
}

static node *parse_if(parser *p)
{
    node *first = make(p, N_IF, parse_tuple(p, parse_or)), *branch = first;
    branch->list = parse_body(p, p->in_loop);
    while (branch->a && (is_word(p->at, "elif") || is_word(p->at, "else"))) {
        node *next = make(p, N_IF, is_word(advance(p), "elif") ? parse_tuple(p, parse_or) : NULL);
        next->list = parse_body(p, p->in_loop);
        branch->c = next;
        branch = next;
    }
    expect(p, "endif");
    return first;
}

static node *parse_target(parser *p)
{
    if (!take(p, "("))
        return parse_variable(p);
    descend(p->r);
    node *n = parse_tuple(p, parse_target);
    ascend(p->r);
    expect(p, ")");
    return n;
}

static node *parse_for(parser *p)
{
    node *n = make(p, N_FOR, parse_tuple(p, parse_target));
    expect(p, "in");
    n->b = parse_tuple(p, parse_or);
    n->c = take(p, "if") ? parse_expression(p) : NULL;
    n->list = parse_body(p, true);
    n->otherwise = take(p, "else") ? parse_body(p, p->in_loop) : NULL;
    expect(p, "endfor");
    return n;
}

/* A body whose text is a value, after the filters that its tag names. */
static node *parse_capture(parser *p, bool filtered, const char *end)
{
    node *capture = make(p, N_CAPTURE, NULL), *n = filtered ? parse_filter(p, capture) : capture;
    while (filtered && take(p, "|"))
        n = parse_filter(p, n);
    capture->list = parse_body(p, false);
    expect(p, end);
    return n;
}

static node *parse_set(parser *p)
{
    node *target = parse_tuple(p, parse_target);
    if (target->kind == N_VARIABLE && take(p, ".")) {
        target = make(p, N_ATTRIBUTE, target);
        target->name = expect_name(p);
    }
    node *n = make(p, N_SET, target);
    n->b =
        take(p, "=") ? parse_tuple(p, parse_expression) : parse_capture(p, take(p, "|"), "endset");
    return n;
}

static node *parse_macro(parser *p)
{
    node *n = make(p, N_MACRO, NULL);
    chain parameters = {0};
    n->name = expect_name(p);
    expect(p, "(");
    while (more_items(p, &parameters, ")"))
        link_node(&parameters, parse_keyword(p));
    n->a = parameters.first;
    n->list = parse_body(p, false);
    expect(p, "endmacro");
    return n;
}

static node *parse_with(parser *p)
{
    node *n = make(p, N_WITH, NULL);
    chain sets = {0};
    while (sets.first ? take(p, ",") : !is_word(p->at, "%}")) {
        link_node(&sets, make(p, N_SET, parse_target(p)));
        expect(p, "=");
        sets.last->b = parse_expression(p);
    }
    n->a = sets.first;
    n->list = parse_body(p, p->in_loop);
    expect(p, "endwith");
    return n;
}

/* From a tag's name up to the last "%}" of the statement. */
static node *parse_tag(parser *p)
{
    value tag = expect_name(p);
    if (spells(tag, "if"))
        return parse_if(p);
    if (spells(tag, "for"))
        return parse_for(p);
    if (spells(tag, "set"))
        return parse_set(p);
    if (spells(tag, "macro"))
        return parse_macro(p);
    if (spells(tag, "with"))
        return parse_with(p);
    if (spells(tag, "filter"))
        return make(p, N_PRINT, parse_capture(p, true, "endfilter"));
    if (spells(tag, "generation")) /* Marks the assistant's text, which only training needs. */
        return make(p, N_PRINT, parse_capture(p, false, "endgeneration"));
    if (!spells(tag, "break") && !spells(tag, "continue"))
        jinja_fail(p->r, "unknown tag '%.*s'", SHOWN(tag));
    if (!p->in_loop)
        jinja_fail(p->r, "'%.*s' is not directly inside a loop", SHOWN(tag));
    return make(p, spells(tag, "break") ? N_BREAK : N_CONTINUE, NULL);
}

static node *parse_statement(parser *p)
{
    const lexeme *first = advance(p);
    if (first->kind == L_TEXT)
        return make(p, N_PRINT, make_literal(p, first->source));
    bool prints = is_word(first, "{{");
    node *n = prints ? make(p, N_PRINT, parse_tuple(p, parse_expression)) : parse_tag(p);
    expect(p, prints ? "}}" : "%}");
    return n;
}

const node *jinja_parse(run *r, const lexeme *first)
{
    parser p = {.r = r, .at = first};
    const node *body = parse_statements(&p);
    if (p.at->kind != L_END) {
        value tag = advance(&p)->source;
        jinja_fail(r, "'%.*s' belongs to no open tag", SHOWN(tag));
    }
    return body;
}
