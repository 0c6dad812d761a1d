/* From JSON to schemas. Only those that the root leads to are read, from a queue, so neither a
 * chain of references nor a circle of them deepens the stack. */
#include <math.h>
#include <string.h>

#include "base/mem.h"
#include "grammar/schema_parts.h"

enum {
    MAX_HEIGHT = 64, /* Of schemas within schemas that bear on one value. */
    MEASURING = UINT8_MAX,
};

static char STRINGS, NUMBERS; /* They own the slots of constants. */

typedef struct {
    schema_compiler *c;
    schema *first, **end;
    schema *s; /* The one being read. */
    schema_property **properties_end;
} reader;

schema *schema_create(schema_compiler *c, const cJSON *source)
{
    schema *s = arena_alloc(&c->memory, 1, sizeof *s);
    s->source = source;
    s->types = SCHEMA_ANY;
    s->range = (schema_range){-INFINITY, INFINITY, -INFINITY, INFINITY};
    s->length = s->item_count = s->property_count = (schema_count){0, GRAMMAR_UNBOUNDED};
    return s;
}

static schema *enqueue(reader *r, const cJSON *json, bool is_constant)
{
    void **known = schema_slot(r->c, json, &is_constant, sizeof is_constant);
    if (!*known) {
        schema *s = *known = *r->end = schema_create(r->c, json);
        s->is_constant = is_constant;
        r->end = &s->next;
    }
    return *known;
}

static schema_list enqueue_each(reader *r, const cJSON *array, bool is_constant)
{
    schema_list list = {arena_alloc(&r->c->memory, cJSON_GetArraySize(array), sizeof *list.at), 0};
    for (const cJSON *item = array->child; item; item = item->next)
        list.at[list.count++] = enqueue(r, item, is_constant);
    return list;
}

static void include(reader *r, schema *part)
{
    enum { KEYWORDS_THAT_INCLUDE = 7 };
    schema_list *all = &r->s->all;
    if (!all->at)
        all->at = arena_alloc(&r->c->memory, KEYWORDS_THAT_INCLUDE, sizeof *all->at);
    all->at[all->count++] = part;
}

static schema *include_new(reader *r, const cJSON *keyword)
{
    schema *part = schema_create(r->c, keyword);
    include(r, part);
    return part;
}

const schema_property *schema_property_of(schema_compiler *c, const schema *s, const char *name)
{
    return s->properties ? schema_find(c, s, name, strlen(name)) : NULL;
}

static schema_property *property(reader *r, const char *name)
{
    void **known = schema_slot(r->c, r->s, name, strlen(name));
    if (!*known) {
        schema_property *p = *known = *r->properties_end = arena_alloc(&r->c->memory, 1, sizeof *p);
        p->name = name;
        r->properties_end = &p->next;
    }
    return *known;
}

static void read_constant(reader *r, const cJSON *value)
{
    schema *s = r->s;
    if (cJSON_IsArray(value)) {
        s->narrowed = s->types = SCHEMA_ARRAY;
        s->first_items = enqueue_each(r, value, true);
        s->item_count = (schema_count){s->first_items.count, s->first_items.count};
    } else if (cJSON_IsObject(value)) {
        s->narrowed = s->types = SCHEMA_OBJECT;
        for (const cJSON *member = value->child; member; member = member->next) {
            schema_property *p = property(r, member->string);
            p->value = enqueue(r, member, true);
            p->is_required = true;
        }
        schema *none = schema_create(r->c, value);
        none->types = 0;
        s->other_properties = none;
    } else if (cJSON_IsString(value)) {
        s->narrowed = s->types = SCHEMA_STRING;
        s->constant = schema_slot(r->c, &STRINGS, value->valuestring, strlen(value->valuestring));
    } else if (cJSON_IsNumber(value)) {
        s->narrowed = s->types = schema_number_type(value);
        long double exact = schema_exact(value);
        double parts[] = {value->valuedouble + 0.0, exact - value->valuedouble}; /* -0 becomes 0. */
        s->constant = schema_slot(r->c, &NUMBERS, parts, sizeof parts);
        schema_range_raise(&s->range, exact, false);
        schema_range_lower(&s->range, exact, false);
    } else {
        s->types = cJSON_IsNull(value)   ? SCHEMA_NULL
                   : cJSON_IsTrue(value) ? SCHEMA_TRUE
                                         : SCHEMA_FALSE;
    }
}

static unsigned type_named(reader *r, const cJSON *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {
        {"null", SCHEMA_NULL},     {"boolean", SCHEMA_FALSE | SCHEMA_TRUE},
        {"integer", SCHEMA_WHOLE}, {"number", SCHEMA_NUMBER},
        {"string", SCHEMA_STRING}, {"array", SCHEMA_ARRAY},
        {"object", SCHEMA_OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(names) && cJSON_IsString(name); i++)
        if (strcmp(name->valuestring, names[i].name) == 0)
            return names[i].types;
    schema_refuse(r->c, name,
                  "'type' must be null, boolean, integer, number, string, array or object");
    return 0;
}

static const cJSON *sibling(const reader *r, const char *name)
{
    return json_get(r->s->source, name);
}

static void read_type(reader *r, const cJSON *value)
{
    r->s->types = cJSON_IsArray(value) ? 0 : type_named(r, value);
    for (const cJSON *name = value->child; name; name = name->next)
        r->s->types |= type_named(r, name);
    if (cJSON_IsTrue(sibling(r, "nullable")))
        r->s->types |= SCHEMA_NULL;
}

static void read_ref(reader *r, const cJSON *value)
{
    const cJSON *target = schema_follow(r->c, value);
    if (target)
        include(r, enqueue(r, target, false));
}

static void read_const(reader *r, const cJSON *value)
{
    include(r, enqueue(r, value, true));
}

static void read_all_of(reader *r, const cJSON *value)
{
    include_new(r, value)->all = enqueue_each(r, value, false);
}

static void read_choice(reader *r, const cJSON *value)
{
    schema *choice = include_new(r, value);
    choice->any = enqueue_each(r, value, strcmp(value->string, "enum") == 0);
    choice->only_one = strcmp(value->string, "oneOf") == 0;
    if (choice->any.count == 0)
        choice->types = 0;
}

static void read_not(reader *r, const cJSON *value)
{
    include_new(r, value)->never = enqueue(r, value, false);
}

/* Draft 4 and OpenAPI 3.0 make a bound exclusive with a flag beside it. */
static void read_bound(reader *r, const cJSON *value)
{
    bool is_min = strstr(value->string, "inimum");
    const cJSON *flag = sibling(r, is_min ? "exclusiveMinimum" : "exclusiveMaximum");
    if (cJSON_IsNumber(value))
        (is_min ? schema_range_raise : schema_range_lower)(&r->s->range, schema_exact(value),
                                                           flag == value || cJSON_IsTrue(flag));
}

static void read_multiple_of(reader *r, const cJSON *value)
{
    if (value->valuedouble <= 0)
        schema_refuse(r->c, value, "'multipleOf' must be above 0");
    r->s->multiple_of = value;
}

static void read_count(reader *r, const cJSON *value)
{
    const char *name = value->string;
    double number = value->valuedouble;
    if (number < 0 || number != floor(number)) {
        schema_refuse(r->c, value, "'%s' must be a whole number, 0 or more", name);
        return;
    }
    schema_count *count = strstr(name, "Length")  ? &r->s->length
                          : strstr(name, "Items") ? &r->s->item_count
                                                  : &r->s->property_count;
    if (strncmp(name, "max", 3) == 0)
        count->max = fmin(number, GRAMMAR_UNBOUNDED); /* No reply comes near that. */
    else
        count->min = fmin(number, GRAMMAR_UNBOUNDED - 1);
}

static void read_pattern(reader *r, const cJSON *value)
{
    r->s->pattern = schema_pattern(r->c, value, value->valuestring);
    r->s->has_pattern = true;
}

static void read_format(reader *r, const cJSON *value)
{
    r->s->format = schema_format(r->c, value->valuestring);
}

static void read_first_items(reader *r, const cJSON *value)
{
    if (r->s->first_items.at)
        schema_refuse(r->c, value, "'items' must be one schema where there is 'prefixItems'");
    r->s->first_items = enqueue_each(r, value, false);
}

static void read_items(reader *r, const cJSON *value)
{
    const cJSON *rest = value;
    if (cJSON_IsArray(value)) {
        read_first_items(r, value);
        rest = sibling(r, "additionalItems");
    }
    r->s->items = rest ? enqueue(r, rest, false) : NULL;
}

static void read_unique_items(reader *r, const cJSON *value)
{
    r->s->unique_items = cJSON_IsTrue(value) ? value : NULL;
}

static void read_properties(reader *r, const cJSON *value)
{
    for (const cJSON *member = value->child; member; member = member->next)
        property(r, member->string)->value = enqueue(r, member, false);
}

static void read_required(reader *r, const cJSON *value)
{
    for (const cJSON *name = value->child; name; name = name->next)
        if (cJSON_IsString(name))
            property(r, name->valuestring)->is_required = true;
        else
            schema_refuse(r->c, name, "'required' must hold names");
}

/* pydantic leaves a tag that has a default out of `required`, but cannot read a union without. */
static void read_discriminator(reader *r, const cJSON *value)
{
    const cJSON *name = json_get(value, "propertyName");
    if (cJSON_IsString(name))
        property(r, name->valuestring)->is_required = true;
}

static void read_pattern_properties(reader *r, const cJSON *value)
{
    for (const cJSON *member = value->child; member; member = member->next) {
        schema_property *p = arena_alloc(&r->c->memory, 1, sizeof *p);
        p->name = member->string;
        p->names = schema_pattern(r->c, member, member->string);
        p->value = enqueue(r, member, false);
        p->next = r->s->pattern_properties;
        r->s->pattern_properties = p;
    }
}

static void read_other_properties(reader *r, const cJSON *value)
{
    r->s->other_properties = enqueue(r, value, false);
}

static void read_property_names(reader *r, const cJSON *value)
{
    r->s->property_names = enqueue(r, value, false);
}

static void refuse_keyword(reader *r, const cJSON *value)
{
    schema_refuse(r->c, value, "'%s' is not supported: remove it, and check that in the reply",
                  value->string);
}

enum {
    FLAG = cJSON_False | cJSON_True,
    SUBSCHEMA = cJSON_Object | FLAG,
    ANYTHING = SUBSCHEMA | cJSON_NULL | cJSON_Number | cJSON_String | cJSON_Array,
};

/* They are read in this order, whatever theirs: `properties` gives the order of a reply's. */
static const struct {
    const char *name;
    void (*read)(reader *r, const cJSON *value);
    int kinds;
    unsigned narrows;
} keywords[] = {
    {"type", read_type, cJSON_String | cJSON_Array, 0},
    {"$ref", read_ref, cJSON_String, 0},
    {"const", read_const, ANYTHING, 0},
    {"allOf", read_all_of, cJSON_Array, 0},
    {"enum", read_choice, cJSON_Array, 0},
    {"anyOf", read_choice, cJSON_Array, 0},
    {"oneOf", read_choice, cJSON_Array, 0},
    {"not", read_not, SUBSCHEMA, 0},
    {"minimum", read_bound, cJSON_Number, SCHEMA_NUMBER},
    {"maximum", read_bound, cJSON_Number, SCHEMA_NUMBER},
    {"exclusiveMinimum", read_bound, cJSON_Number | FLAG, SCHEMA_NUMBER},
    {"exclusiveMaximum", read_bound, cJSON_Number | FLAG, SCHEMA_NUMBER},
    {"multipleOf", read_multiple_of, cJSON_Number, SCHEMA_NUMBER},
    {"minLength", read_count, cJSON_Number, SCHEMA_STRING},
    {"maxLength", read_count, cJSON_Number, SCHEMA_STRING},
    {"pattern", read_pattern, cJSON_String, SCHEMA_STRING},
    {"format", read_format, cJSON_String, SCHEMA_STRING},
    {"minItems", read_count, cJSON_Number, SCHEMA_ARRAY},
    {"maxItems", read_count, cJSON_Number, SCHEMA_ARRAY},
    {"prefixItems", read_first_items, cJSON_Array, SCHEMA_ARRAY},
    {"items", read_items, SUBSCHEMA | cJSON_Array, SCHEMA_ARRAY},
    {"uniqueItems", read_unique_items, FLAG, SCHEMA_ARRAY},
    {"minProperties", read_count, cJSON_Number, SCHEMA_OBJECT},
    {"maxProperties", read_count, cJSON_Number, SCHEMA_OBJECT},
    {"properties", read_properties, cJSON_Object, SCHEMA_OBJECT},
    {"required", read_required, cJSON_Array, SCHEMA_OBJECT},
    {"discriminator", read_discriminator, ANYTHING, SCHEMA_OBJECT},
    {"patternProperties", read_pattern_properties, cJSON_Object, SCHEMA_OBJECT},
    {"additionalProperties", read_other_properties, SUBSCHEMA, SCHEMA_OBJECT},
    {"propertyNames", read_property_names, SUBSCHEMA, SCHEMA_OBJECT},
    {"if", refuse_keyword, ANYTHING, 0},
    {"contains", refuse_keyword, ANYTHING, 0},
    {"dependencies", refuse_keyword, ANYTHING, 0},
    {"dependentRequired", refuse_keyword, ANYTHING, 0},
    {"dependentSchemas", refuse_keyword, ANYTHING, 0},
    {"unevaluatedItems", refuse_keyword, ANYTHING, 0},
    {"unevaluatedProperties", refuse_keyword, ANYTHING, 0},
    {"$dynamicRef", refuse_keyword, ANYTHING, 0},
    {"$recursiveRef", refuse_keyword, ANYTHING, 0},
};

static const char *describe(int kinds)
{
    return kinds & cJSON_String   ? "a string"
           : kinds & cJSON_Number ? "a number"
           : kinds & cJSON_Object ? "an object"
           : kinds & cJSON_Array  ? "an array"
                                  : "true or false";
}

static void read_keywords(reader *r, const cJSON *object)
{
    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        const cJSON *value = cJSON_GetObjectItemCaseSensitive(object, keywords[i].name);
        /* Programs that write a schema from a record leave null in what was not set. */
        if (!value || (cJSON_IsNull(value) && keywords[i].read != read_const))
            continue;
        r->s->narrowed |= keywords[i].narrows;
        if (value->type & keywords[i].kinds)
            keywords[i].read(r, value);
        else
            schema_refuse(r->c, value, "'%s' must be %s", value->string,
                          describe(keywords[i].kinds));
    }
}

/* Whatever follows `all`, `any` and `never` later can then do so by recursion. */
static unsigned measure(schema_compiler *c, schema *s, unsigned depth)
{
    if (s->height == MEASURING)
        schema_refuse(c, s->source, "a '$ref' leads back here with no array or object between");
    else if (depth + s->height > MAX_HEIGHT)
        schema_refuse(c, s->source, "'$ref', 'allOf' and their like are nested more than %d deep",
                      MAX_HEIGHT);
    if (s->height || c->refused)
        return s->height;

    s->height = MEASURING;
    unsigned below = s->never ? measure(c, s->never, depth + 1) : 0;
    const schema_list lists[] = {s->all, s->any};
    for (size_t k = 0; k < COUNT_OF(lists); k++)
        for (uint32_t i = 0; i < lists[k].count; i++) {
            unsigned height = measure(c, lists[k].at[i], depth + 1);
            below = MAX(below, height);
        }
    return s->height = below + 1;
}

const schema *schema_read(schema_compiler *c)
{
    schema_survey(c);
    reader r = {.c = c, .end = &r.first};
    schema *root = enqueue(&r, c->root, false);
    for (r.s = root; r.s && !c->refused; r.s = r.s->next) {
        const cJSON *json = r.s->source;
        r.properties_end = &r.s->properties;
        if (r.s->is_constant)
            read_constant(&r, json);
        else if (cJSON_IsObject(json))
            read_keywords(&r, json);
        else if (cJSON_IsFalse(json))
            r.s->types = 0;
        else if (!cJSON_IsTrue(json))
            schema_refuse(c, json, "a schema must be an object, such as {\"type\": \"string\"}");
    }
    for (schema *s = root; s && !c->refused; s = s->next)
        measure(c, s, 0);
    return root;
}
