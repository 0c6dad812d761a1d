#include "router/chat/jinja/value.h"

#include <errno.h>
#include <math.h>
#include <xxhash.h>

#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/text.h"

enum { SMALL_DICT = 8 };

/* Values are views of [begin, end). Bytes there never change, so a view that reaches an edge may
 * take the room beyond it without any other view noticing. */
typedef struct store {
    char *low, *begin, *end, *high;
    bool grows_down;
} store;

static size_t size_bytes(value v)
{
    return v.size * (v.kind == V_STRING ? 1 : sizeof(value));
}

/* Unlike jinja_concat, never gives `b` itself, so a `b` without a store may be temporary. */
static value join(run *r, value a, value b)
{
    size_t a_bytes = size_bytes(a), b_bytes = size_bytes(b), total = a_bytes + b_bytes;
    if (total > r->limits.string_bytes)
        jinja_fail(r, "a text or list grows beyond %zu MiB", r->limits.string_bytes >> 20);
    if (b_bytes == 0)
        return a;
    a.size += b.size;

    bool prepending = b.store && a_bytes > 0 && b_bytes > a_bytes;
    store *s = b.store;
    if (prepending && b.text == s->begin && (size_t)(s->begin - s->low) >= a_bytes) {
        spend_bytes(r, a_bytes);
        s->begin -= a_bytes;
        a.text = memcpy(s->begin, a.text, a_bytes);
        a.store = s;
        return a;
    }
    s = a.store;
    if (!s || a.text + a_bytes != s->end || (size_t)(s->high - s->end) < b_bytes) {
        bool grows_down = prepending || (s && s->grows_down);
        size_t below = grows_down ? total : 0, capacity = below + 2 * total;
        s = jinja_alloc(r, 1, sizeof *s + capacity);
        char *low = (char *)(s + 1);
        *s = (store){low, low + below, low + below + a_bytes, low + capacity, grows_down};
        spend_bytes(r, a_bytes);
        if (a_bytes)
            memcpy(s->begin, a.text, a_bytes);
        a.text = s->begin;
        a.store = s;
    }
    spend_bytes(r, b_bytes);
    s->end = mempcpy(s->end, b.text, b_bytes);
    return a;
}

value jinja_concat(run *r, value a, value b)
{
    value joined = a.size ? join(r, a, b) : b;
    joined.is_markup = false;
    return joined;
}

void jinja_append(run *r, value *string, const char *bytes, size_t size)
{
    *string = join(r, *string, of_bytes(bytes, size));
}

void jinja_puts(run *r, value *string, const char *text)
{
    *string = join(r, *string, of_text(text));
}

void jinja_push(run *r, value *array, value item)
{
    *array = join(r, *array, (value){.kind = V_LIST, .size = 1, .items = &item});
}

value jinja_tuple(run *r, const value *items, size_t count)
{
    value *copy = memcpy(jinja_alloc(r, count, sizeof *copy), items, count * sizeof *copy);
    return (value){.kind = V_TUPLE, .size = count, .items = copy};
}

value jinja_dict(run *r)
{
    return (value){.kind = V_DICT, .dict = jinja_alloc(r, 1, sizeof(dict))};
}

/* The slot that holds the key, or else the empty one where it belongs. */
static uint32_t *find_slot(run *r, const dict *d, value key)
{
    uint64_t hash =
        is_number(key) ? (uint64_t)llrint(real_of(key)) : 0; /* 1 and 1.0 are one key. */
    if (key.kind == V_STRING) {
        spend_bytes(r, key.size);
        hash = XXH3_64bits(key.text, key.size);
    }
    for (;; hash++) { /* Ends, because at least half of the slots are empty. */
        uint32_t *slot = &d->slots[hash % (2 * d->capacity)];
        if (!*slot || jinja_equal(r, d->pairs[*slot - 1].key, key))
            return slot;
    }
}

/* The index of the key's pair plus one, or zero. */
static uint32_t find_place(run *r, const dict *d, value key)
{
    if (d->slots)
        return *find_slot(r, d, key);
    for (uint32_t i = 0; i < d->count; i++)
        if (jinja_equal(r, d->pairs[i].key, key))
            return i + 1;
    return 0;
}

const value *jinja_dict_find(run *r, const dict *d, value key)
{
    uint32_t place = find_place(r, d, key);
    return place ? &d->pairs[place - 1].item : NULL;
}

static void grow_dict(run *r, dict *d)
{
    d->capacity = MAX(2, 2 * d->capacity);
    pair *pairs = jinja_alloc(r, d->capacity, sizeof *pairs);
    d->pairs = d->count ? memcpy(pairs, d->pairs, d->count * sizeof *pairs) : pairs;
    if (d->capacity <= SMALL_DICT)
        return;
    d->slots = jinja_alloc(r, d->capacity, 2 * sizeof *d->slots);
    for (uint32_t i = 0; i < d->count; i++)
        *find_slot(r, d, pairs[i].key) = i + 1;
}

void jinja_dict_set(run *r, dict *d, value key, value item)
{
    if (key.kind == V_LIST || key.kind == V_DICT)
        jinja_refuse(r, "a dict's key cannot be", key);
    uint32_t place = find_place(r, d, key);
    if (place) {
        d->pairs[place - 1].item = item;
        return;
    }
    if (d->count == d->capacity)
        grow_dict(r, d);
    if (d->slots)
        *find_slot(r, d, key) = d->count + 1;
    d->pairs[d->count++] = (pair){key, item};
}

value jinja_dict_items(run *r, const dict *d)
{
    value list = EMPTY_LIST;
    for (uint32_t i = 0; i < d->count; i++)
        jinja_push(r, &list, jinja_tuple(r, (value[]){d->pairs[i].key, d->pairs[i].item}, 2));
    return list;
}

static value from_json_string(run *r, const char *text)
{
    if (!strchr(text, '\xC0'))
        return of_text(text);
    value string = EMPTY_STRING;
    buffer_truncate(&r->scratch, 0);
    json_append_bytes(&r->scratch, text);
    jinja_append(r, &string, r->scratch.data, r->scratch.size);
    return string;
}

static value from_json_number(const cJSON *json)
{
    const char *source = json->valuestring;
    if (!source || source[strspn(source, "-0123456789")])
        return of_float(json->valuedouble);
    errno = 0;
    int64_t integer = strtoll(source, NULL, 10);
    if (errno == ERANGE)
        return (value){.kind = V_FLOAT, .real = json->valuedouble, .digits = source};
    return of_int(integer);
}

value jinja_from_json(run *r, const cJSON *json)
{
    const cJSON *child;
    if (cJSON_IsString(json))
        return from_json_string(r, json->valuestring);
    if (cJSON_IsNumber(json))
        return from_json_number(json);
    if (cJSON_IsBool(json))
        return of_bool(cJSON_IsTrue(json));
    if (cJSON_IsArray(json)) {
        value *items = jinja_alloc(r, cJSON_GetArraySize(json), sizeof *items);
        value list = {.kind = V_LIST, .items = items};
        cJSON_ArrayForEach (child, json)
            items[list.size++] = jinja_from_json(r, child);
        return list;
    }
    if (cJSON_IsObject(json)) {
        value object = jinja_dict(r);
        cJSON_ArrayForEach (child, json)
            jinja_dict_set(r, object.dict, from_json_string(r, child->string),
                           jinja_from_json(r, child));
        return object;
    }
    return NONE;
}

bool jinja_truth(value v)
{
    switch (v.kind) {
    case V_ABSENT:
    case V_UNDEFINED:
    case V_NONE:
        return false;
    case V_BOOL:
    case V_INT:
    case V_FLOAT:
        return real_of(v) != 0;
    case V_STRING:
    case V_LIST:
    case V_TUPLE:
        return v.size > 0;
    case V_DICT:
        return v.dict->count > 0;
    default:
        return true;
    }
}

value jinja_iterate(run *r, value v)
{
    value list = EMPTY_LIST;
    if (is_array(v) || v.kind == V_GENERATOR)
        return with_kind(v, V_LIST);
    if (v.kind == V_DICT) {
        for (uint32_t i = 0; i < v.dict->count; i++)
            jinja_push(r, &list, v.dict->pairs[i].key);
    } else if (v.kind == V_STRING) {
        for (size_t at = 0, next; at < v.size; at = next) {
            next = next_character(v, at);
            jinja_push(r, &list, substring(v, at, next));
        }
    } else if (v.kind != V_UNDEFINED) {
        jinja_refuse(r, "cannot loop over", v);
    }
    return list;
}

const char *jinja_kind_name(value v)
{
    static const char *const names[] = {
        [V_ABSENT] = "nothing",     [V_UNDEFINED] = "an undefined value",
        [V_NONE] = "none",          [V_BOOL] = "a boolean",
        [V_INT] = "an integer",     [V_FLOAT] = "a float",
        [V_STRING] = "a string",    [V_LIST] = "a list",
        [V_TUPLE] = "a tuple",      [V_GENERATOR] = "a generator",
        [V_DICT] = "a dict",        [V_NAMESPACE] = "a namespace",
        [V_LOOP] = "a loop",        [V_MACRO] = "a macro",
        [V_BUILTIN] = "a function",
    };
    return names[v.kind];
}

void jinja_refuse(run *r, const char *what, value v)
{
    if (v.kind == V_UNDEFINED)
        jinja_fail(r, "'%.*s' is undefined", SHOWN(v));
    jinja_fail(r, "%s %s", what, jinja_kind_name(v));
}

value jinja_need_string(run *r, value v)
{
    if (v.kind != V_STRING)
        jinja_refuse(r, "expected a string, not", v);
    return v;
}

int64_t jinja_need_int(run *r, value v)
{
    if (!is_integral(v))
        jinja_refuse(r, "expected an integer, not", v);
    return v.integer;
}
