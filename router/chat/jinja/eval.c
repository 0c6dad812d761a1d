#include "router/chat/jinja/eval.h"

#include "router/chat/jinja/builtins.h"
#include "router/chat/jinja/print.h"

enum { MAX_POSITIONAL = 16 };

typedef struct binding {
    value name, bound;
    struct binding *next;
} binding;

/* The template, a macro, a block and each turn of a loop have a scope; an if has none. Closed
 * scopes are reused, so that a loop's memory does not grow with its turns. */
typedef struct scope {
    struct scope *parent;
    binding *bindings;
    bool captured; /* By a macro, which may outlive it. */
} scope;

/* A loop's condition sees what the turns so far did to namespaces, so items are let in only when
 * the loop, or loop.last and the like, needs them. */
typedef struct loop {
    const node *statement;
    scope *outer;
    value items, waiting;
    size_t index;
} loop;

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static value evaluate(run *r, scope *s, const node *n);
static flow execute(run *r, scope *s, const node *body, value *out);

static scope *open_scope(run *r, scope *parent)
{
    scope *s = r->spare_scopes ? r->spare_scopes : jinja_alloc(r, 1, sizeof *s);
    r->spare_scopes = s->parent;
    *s = (scope){.parent = parent};
    return s;
}

static void close_scope(run *r, scope *s)
{
    if (s->captured)
        return;
    for (binding *b = s->bindings, *next; b; b = next) {
        next = b->next;
        b->next = r->spare_bindings;
        r->spare_bindings = b;
    }
    s->parent = r->spare_scopes;
    r->spare_scopes = s;
}

static binding *find_binding(run *r, const scope *s, value name)
{
    binding *b = s->bindings;
    size_t passed = 0;
    for (; b && !same_text(b->name, name); b = b->next)
        passed++;
    spend(r, passed / 8);
    return b;
}

/* Hides any binding that the name has in this scope. */
static void declare(run *r, scope *s, value name, value bound)
{
    binding *b = r->spare_bindings ? r->spare_bindings : jinja_alloc(r, 1, sizeof *b);
    r->spare_bindings = b->next;
    *b = (binding){name, bound, s->bindings};
    s->bindings = b;
}

static value look_up(run *r, const scope *s, value name)
{
    for (; s; s = s->parent) {
        const binding *b = find_binding(r, s, name);
        if (b)
            return b->bound;
    }
    const builtin *function = jinja_function(name);
    return function ? (value){.kind = V_BUILTIN, .builtin = function} : undefined_named(name);
}

static void assign(run *r, scope *s, const node *target, value v)
{
    if (target->kind == N_VARIABLE) {
        binding *b = find_binding(r, s, target->name);
        if (b)
            b->bound = v;
        else
            declare(r, s, target->name, v);
    } else if (target->kind == N_ATTRIBUTE) {
        value owner = evaluate(r, s, target->a);
        if (owner.kind != V_NAMESPACE)
            jinja_refuse(r, "only a namespace can have an attribute set, not", owner);
        jinja_dict_set(r, owner.dict, target->name, v);
    } else {
        value items = jinja_iterate(r, v);
        const node *part = target->list;
        size_t i = 0;
        for (; part && i < items.size; part = part->next)
            assign(r, s, part, items.items[i++]);
        spend(r, i);
        if (part || i < items.size)
            jinja_fail(r, "too %s values to unpack", part ? "few" : "many");
    }
}

/* Runs a body in a new scope, which it closes. */
static flow execute_in(run *r, scope *inner, const node *body, value *out)
{
    flow result = execute(r, inner, body, out);
    close_scope(r, inner);
    return result;
}

static value call_macro(run *r, value macro, const call *c)
{
    const node *definition = macro.macro;
    scope *s = open_scope(r, macro.scope);
    size_t placed = 0, named = 0;
    for (const node *parameter = definition->a; parameter; parameter = parameter->next) {
        value name = parameter->name;
        const value *given = jinja_dict_find(r, &c->keywords, name);
        spend(r, 1);
        if (placed < c->positional.size)
            given = &c->positional.items[placed++];
        else
            named += given != NULL;
        declare(r, s, name,
                given          ? *given
                : parameter->a ? evaluate(r, s, parameter->a)
                               : undefined_named(name));
    }
    if (placed < c->positional.size || named < c->keywords.count)
        jinja_fail(r, "the arguments do not fit the macro '%.*s'", SHOWN(definition->name));
    value out = EMPTY_STRING;
    execute_in(r, s, definition->list, &out);
    return out;
}

/* Not inlined, so that only calls pay for the arguments' room on the stack. */
__attribute__((noinline)) static value call_value(run *r, scope *s, const node *n, value callee)
{
    value positional[MAX_POSITIONAL];
    call c = {.positional = {.kind = V_TUPLE, .items = positional}};
    for (const node *argument = n->list; argument; argument = argument->next) {
        if (argument->kind == N_KEYWORD)
            jinja_dict_set(r, &c.keywords, argument->name, evaluate(r, s, argument->a));
        else if (c.positional.size < MAX_POSITIONAL)
            positional[c.positional.size++] = evaluate(r, s, argument);
        else
            jinja_fail(r, "a call has more than %d arguments without names", MAX_POSITIONAL);
    }
    r->line = n->line;
    if (callee.kind == V_MACRO)
        return call_macro(r, callee, &c);
    if (callee.kind != V_BUILTIN)
        jinja_refuse(r, "cannot call", callee);
    c.self = callee.self ? *callee.self : NONE;
    return jinja_invoke(r, callee.builtin, &c);
}

static value call_builtin(run *r, scope *s, const node *n, const builtin *b, value self)
{
    return call_value(r, s, n, (value){.kind = V_BUILTIN, .builtin = b, .self = &self});
}

static value evaluate_call(run *r, scope *s, const node *n)
{
    if (n->a->kind != N_ATTRIBUTE)
        return call_value(r, s, n, evaluate(r, s, n->a));
    value self = evaluate(r, s, n->a->a), name = n->a->name;
    const builtin *method = jinja_method(self, name);
    if (method)
        return call_builtin(r, s, n, method, self);
    value callee = jinja_attribute(r, self, name);
    if (callee.kind == V_UNDEFINED)
        jinja_fail(r, "unknown method '%.*s' of %s", SHOWN(name), jinja_kind_name(self));
    return call_value(r, s, n, callee);
}

static value evaluate_array(run *r, scope *s, const node *n)
{
    value array = with_kind(EMPTY_LIST, n->kind == N_TUPLE ? V_TUPLE : V_LIST);
    for (const node *item = n->list; item; item = item->next)
        jinja_push(r, &array, evaluate(r, s, item));
    return array;
}

static value evaluate_dict(run *r, scope *s, const node *n)
{
    value d = jinja_dict(r);
    for (const node *key = n->list; key; key = key->next->next) {
        value k = evaluate(r, s, key);
        jinja_dict_set(r, d.dict, k, evaluate(r, s, key->next));
    }
    return d;
}

static value evaluate_slice(run *r, scope *s, const node *n, value subject)
{
    value start = evaluate(r, s, n->list), stop = evaluate(r, s, n->list->next);
    return jinja_slice(r, subject, start, stop, evaluate(r, s, n->list->next->next));
}

static bool evaluate_comparison(run *r, scope *s, const node *n, value left)
{
    for (const node *link = n->list; link; link = link->next) {
        value right = evaluate(r, s, link->b);
        if (!jinja_compare(r, link->op, left, right))
            return false;
        left = right;
    }
    return true;
}

/* The expressions that start from the value of their `a`. */
static value evaluate_from(run *r, scope *s, const node *n, value a)
{
    r->line = n->line;
    switch (n->kind) {
    case N_ATTRIBUTE:
        return jinja_attribute(r, a, n->name);
    case N_ITEM:
        return jinja_item(r, a, evaluate(r, s, n->b));
    case N_SLICE:
        return evaluate_slice(r, s, n, a);
    case N_BUILTIN:
        return call_builtin(r, s, n, n->builtin, a);
    case N_NOT:
        return of_bool(!jinja_truth(a));
    case N_SIGN:
        if (!is_number(a))
            jinja_refuse(r, "a sign cannot stand before", a);
        return jinja_operate(r, OP_MULTIPLY, a, of_int(n->op == OP_ADD ? 1 : -1));
    case N_AND:
    case N_OR:
        return jinja_truth(a) == (n->kind == N_OR) ? a : evaluate(r, s, n->b);
    case N_COMPARE:
        return of_bool(evaluate_comparison(r, s, n, a));
    case N_CHOOSE:
        return evaluate(r, s, jinja_truth(a) ? n->b : n->c);
    default:
        return jinja_operate(r, n->op, a, evaluate(r, s, n->b));
    }
}

static value evaluate(run *r, scope *s, const node *n)
{
    value v = EMPTY_STRING;
    r->line = n->line;
    descend(r);
    switch (n->kind) {
    case N_LITERAL:
        v = n->name;
        break;
    case N_VARIABLE:
        v = look_up(r, s, n->name);
        break;
    case N_LIST:
    case N_TUPLE:
        v = evaluate_array(r, s, n);
        break;
    case N_DICT:
        v = evaluate_dict(r, s, n);
        break;
    case N_CALL:
        v = evaluate_call(r, s, n);
        break;
    case N_CAPTURE:
        execute_in(r, open_scope(r, s), n->list, &v);
        break;
    default:
        v = evaluate_from(r, s, n, evaluate(r, s, n->a));
    }
    ascend(r);
    return v;
}

static bool loop_reaches(run *r, loop *l, size_t index)
{
    while (index >= l->items.size && l->waiting.size > 0) {
        value item = *l->waiting.items++;
        l->waiting.size--;
        scope *s = open_scope(r, l->outer);
        assign(r, s, l->statement->a, item);
        if (jinja_truth(evaluate(r, s, l->statement->c)))
            jinja_push(r, &l->items, item);
        close_scope(r, s);
    }
    return index < l->items.size;
}

value jinja_loop_attribute(run *r, loop *l, value name)
{
    int64_t i = l->index;
    if (spells(name, "index") || spells(name, "index0"))
        return of_int(i + spells(name, "index"));
    if (spells(name, "first"))
        return of_bool(i == 0);
    if (spells(name, "last"))
        return of_bool(!loop_reaches(r, l, i + 1));
    if (spells(name, "previtem"))
        return i > 0 ? l->items.items[i - 1] : undefined_named(name);
    if (spells(name, "nextitem"))
        return loop_reaches(r, l, i + 1) ? l->items.items[i + 1] : undefined_named(name);
    if (spells(name, "depth") || spells(name, "depth0"))
        return of_int(spells(name, "depth"));
    if (!spells(name, "length") && !spells(name, "revindex") && !spells(name, "revindex0"))
        return undefined_named(name);
    loop_reaches(r, l, SIZE_MAX);
    return of_int(l->items.size - (spells(name, "length") ? 0 : i + spells(name, "revindex0")));
}

static flow execute_for(run *r, scope *s, const node *n, value *out)
{
    loop *l = jinja_alloc(r, 1, sizeof *l);
    *l = (loop){.statement = n, .outer = s, .items = EMPTY_LIST};
    *(n->c ? &l->waiting : &l->items) = jinja_iterate(r, evaluate(r, s, n->b));

    bool finished_a_turn = false; /* To Jinja's else, a turn that was cut short does not count. */
    for (flow turn = FLOW_ON; turn != FLOW_BREAK && loop_reaches(r, l, l->index); l->index++) {
        scope *inner = open_scope(r, s);
        declare(r, inner, of_text("loop"), (value){.kind = V_LOOP, .loop = l});
        assign(r, inner, n->a, l->items.items[l->index]);
        turn = execute_in(r, inner, n->list, out);
        finished_a_turn |= turn == FLOW_ON;
    }
    /* A namespace may keep the loop for longer than its outer scope lasts. */
    l->waiting.size = 0;
    l->index -= l->index > 0;
    return finished_a_turn ? FLOW_ON : execute_in(r, open_scope(r, s), n->otherwise, out);
}

static flow execute_with(run *r, scope *s, const node *n, value *out)
{
    scope *inner = open_scope(r, s);
    for (const node *set = n->a; set; set = set->next)
        assign(r, inner, set->a, evaluate(r, s, set->b));
    return execute_in(r, inner, n->list, out);
}

static void define_macro(run *r, scope *s, const node *n)
{
    for (scope *outer = s; outer && !outer->captured; outer = outer->parent)
        outer->captured = true;
    declare(r, s, n->name, (value){.kind = V_MACRO, .macro = n, .scope = s});
}

static flow execute_statement(run *r, scope *s, const node *n, value *out)
{
    switch (n->kind) {
    case N_PRINT: {
        value text = jinja_str(r, evaluate(r, s, n->a));
        *out = jinja_concat(r, *out, text);
        return FLOW_ON;
    }
    case N_IF:
        while (n && n->a && !jinja_truth(evaluate(r, s, n->a)))
            n = n->c;
        return n ? execute(r, s, n->list, out) : FLOW_ON;
    case N_FOR:
        return execute_for(r, s, n, out);
    case N_SET:
        assign(r, s, n->a, evaluate(r, s, n->b));
        return FLOW_ON;
    case N_MACRO:
        define_macro(r, s, n);
        return FLOW_ON;
    case N_WITH:
        return execute_with(r, s, n, out);
    default:
        return n->kind == N_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static flow execute(run *r, scope *s, const node *body, value *out)
{
    flow result = FLOW_ON;
    descend(r);
    for (const node *n = body; n && result == FLOW_ON; n = n->next)
        result = execute_statement(r, s, n, out);
    ascend(r);
    return result;
}

value jinja_execute(run *r, const node *body, const jinja_variable *variables, size_t count)
{
    scope *s = open_scope(r, NULL);
    for (size_t i = 0; i < count; i++)
        declare(r, s, of_text(variables[i].name), jinja_from_json(r, variables[i].json));
    value out = EMPTY_STRING;
    execute(r, s, body, &out);
    return out;
}
