/* This reads libyaml's events, as its own loader bounds neither nesting nor anchors. */
#include "base/yaml_map.h"

#include <math.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/mem.h"

#define STANDARD_TAG "tag:yaml.org,2002:"
#define FORM "write `name: value`, with a plain space after the colon"

typedef struct {
    const char *text;
    yaml_parser_t parser;
    yaml_event_t event;
    size_t line;    /* From 0. */
    cJSON *anchors; /* Copies of the values that have one, by its name. */
    size_t value_count, size_bytes;
} reader;

bool yaml_map_read_bool(const char *text, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (!strcasecmp(text, words[i])) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}

static status advance(reader *r)
{
    yaml_event_delete(&r->event);
    const yaml_parser_t *p = &r->parser;
    if (yaml_parser_parse(&r->parser, &r->event)) {
        r->line = r->event.start_mark.line;
        return STATUS_OK;
    }
    if (p->error == YAML_READER_ERROR) {
        r->line = 0;
        for (size_t i = 0; i < p->problem_offset; i++)
            r->line += r->text[i] == '\n';
        return FAIL(STATUS_INVALID, "%s; save the file as UTF-8 text", p->problem);
    }
    /* The scanner may only notice a line later that a key has no colon, or a quote no end. */
    r->line = p->error == YAML_SCANNER_ERROR ? p->context_mark.line : p->problem_mark.line;
    return FAIL(STATUS_INVALID,
                "%s; " FORM ", indent with spaces, and quote a value that has signs such as * or :",
                p->problem ? p->problem : "out of memory");
}

/* Counts one value against the limits. */
static status spend(reader *r, size_t size, unsigned depth)
{
    r->size_bytes += size;
    if (depth > YAML_MAP_MAX_DEPTH)
        return FAIL(STATUS_INVALID, "nest at most %d deep", YAML_MAP_MAX_DEPTH);
    if (++r->value_count > YAML_MAP_MAX_VALUES || r->size_bytes > YAML_MAP_MAX_KIB << 10)
        return FAIL(STATUS_INVALID, "give at most %d values and %d KiB, with aliases written out",
                    YAML_MAP_MAX_VALUES, YAML_MAP_MAX_KIB);
    return STATUS_OK;
}

static status spend_on_copy(reader *r, const cJSON *node, unsigned depth)
{
    TRY(spend(r, node->valuestring ? strlen(node->valuestring) : 0, depth));
    for (const cJSON *child = node->child; child; child = child->next) {
        r->size_bytes += child->string ? strlen(child->string) : 0;
        TRY(spend_on_copy(r, child, depth + 1));
    }
    return STATUS_OK;
}

/* Scalars */

static bool is_null(const char *text)
{
    return !*text || !strcmp(text, "~") || !strcasecmp(text, "null");
}

static void resolve_type(cJSON *node)
{
    const char *text = node->valuestring;
    char *end;
    bool is_true;
    double number = strtod(text, &end);
    if (is_null(text)) {
        node->type = cJSON_NULL;
    } else if (yaml_map_read_bool(text, &is_true)) {
        node->type = is_true ? cJSON_True : cJSON_False;
    } else if (!*end && !text[strspn(text, "0123456789+-.eE")] && isfinite(number)) {
        cJSON *same = NULL;
        bool is_json = json_parse(text, strlen(text), 1, &same) == STATUS_OK;
        cJSON_Delete(same);
        node->type = is_json ? cJSON_Raw : cJSON_Number;
        cJSON_SetNumberHelper(node, number);
    }
}

static status check_text(const yaml_event_t *e)
{
    if (strlen((const char *)e->data.scalar.value) != e->data.scalar.length)
        return FAIL(STATUS_INVALID, "a text holds \\0; leave that out");
    return STATUS_OK;
}

static status read_scalar(reader *r, cJSON **out)
{
    const yaml_event_t *e = &r->event;
    const char *tag = (const char *)e->data.scalar.tag;
    TRY(check_text(e));
    if (tag && strncmp(tag, STANDARD_TAG, strlen(STANDARD_TAG)) != 0)
        return FAIL(STATUS_INVALID,
                    "a tag is unknown; write the value itself, quoted if it starts with !");
    *out = cJSON_CreateString((const char *)e->data.scalar.value);
    if (tag ? strcmp(tag, YAML_STR_TAG) != 0 : e->data.scalar.plain_implicit)
        resolve_type(*out);
    return STATUS_OK;
}

/* Values. Each reader starts at the value's first event and stops at its last. What it has put in
 * *out is the caller's, even after a failure. */

static status read_value(reader *r, unsigned depth, cJSON **out);

static status read_entry(reader *r, unsigned depth, char **key, cJSON **value)
{
    const yaml_event_t *e = &r->event;
    if (e->type != YAML_SCALAR_EVENT)
        return FAIL(STATUS_INVALID, "a key must be a plain name; is a {{ template }} unfilled?");
    TRY(check_text(e));
    *key = mem_printf("%s", e->data.scalar.value);
    if (!strcmp(*key, "<<"))
        return FAIL(STATUS_INVALID, "<< merges nothing here; write the keys out");
    r->size_bytes += e->data.scalar.length;
    TRY(advance(r));
    return read_value(r, depth, value);
}

static status read_members(reader *r, unsigned depth, cJSON *parent)
{
    TRY(advance(r));
    while (r->event.type != YAML_MAPPING_END_EVENT && r->event.type != YAML_SEQUENCE_END_EVENT) {
        char *key = NULL;
        cJSON *value = NULL;
        status result = cJSON_IsObject(parent) ? read_entry(r, depth, &key, &value)
                                               : read_value(r, depth, &value);
        if (key)
            cJSON_AddItemToObject(parent, key, value);
        else
            cJSON_AddItemToArray(parent, value);
        free(key);
        TRY(result);
        TRY(advance(r));
    }
    return STATUS_OK;
}

static status read_alias(reader *r, unsigned depth, cJSON **out)
{
    const char *name = (const char *)r->event.data.alias.anchor;
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(r->anchors, name);
    if (!value)
        return FAIL(STATUS_INVALID, "an alias has no anchor above it; quote it if it is text");
    TRY(spend_on_copy(r, value, depth));
    *out = cJSON_Duplicate(value, true);
    return STATUS_OK;
}

static status read_node(reader *r, unsigned depth, cJSON **out)
{
    bool is_scalar = r->event.type == YAML_SCALAR_EVENT;
    TRY(spend(r, is_scalar ? r->event.data.scalar.length : 0, depth));
    if (is_scalar)
        return read_scalar(r, out);
    *out = r->event.type == YAML_MAPPING_START_EVENT ? cJSON_CreateObject() : cJSON_CreateArray();
    return read_members(r, depth + 1, *out);
}

static status read_value(reader *r, unsigned depth, cJSON **out)
{
    const yaml_event_t *e = &r->event;
    if (e->type == YAML_ALIAS_EVENT)
        return read_alias(r, depth, out);
    const yaml_char_t *anchor = e->type == YAML_SCALAR_EVENT ? e->data.scalar.anchor
                                : e->type == YAML_MAPPING_START_EVENT
                                    ? e->data.mapping_start.anchor
                                    : e->data.sequence_start.anchor;
    if (!anchor)
        return read_node(r, depth, out);

    char *name = mem_printf("%s", anchor);
    status result = read_node(r, depth, out);
    if (result == STATUS_OK && (result = spend_on_copy(r, *out, depth)) == STATUS_OK)
        json_set(r->anchors, name, cJSON_Duplicate(*out, true));
    free(name);
    return result;
}

/* The file */

static status visit_entries(reader *r, yaml_map_visitor *visit, void *user)
{
    TRY(advance(r));
    while (r->event.type != YAML_MAPPING_END_EVENT) {
        char *key = NULL;
        cJSON *value = NULL;
        size_t line = r->line;
        status result = read_entry(r, 1, &key, &value);
        if (result == STATUS_OK) {
            r->line = line;
            result = visit(user, key, value);
        }
        free(key);
        cJSON_Delete(value);
        TRY(result);
        TRY(advance(r));
    }
    return STATUS_OK;
}

/* A stray "---" makes a document with nothing in it. */
static status visit_documents(reader *r, yaml_map_visitor *visit, void *user)
{
    const yaml_event_t *e = &r->event;
    for (bool has_map = false; e->type != YAML_STREAM_END_EVENT;) {
        TRY(advance(r));
        if (e->type == YAML_MAPPING_START_EVENT) {
            if (has_map)
                return FAIL(STATUS_INVALID, "a second document starts here; remove the ---");
            has_map = true;
            TRY(visit_entries(r, visit, user));
        } else if (e->type == YAML_SEQUENCE_START_EVENT || e->type == YAML_ALIAS_EVENT ||
                   (e->type == YAML_SCALAR_EVENT && e->data.scalar.length)) {
            return FAIL(STATUS_INVALID, FORM);
        }
    }
    return STATUS_OK;
}

status yaml_map_read(const char *text, size_t size, yaml_map_visitor *visit, void *user)
{
    if (size > YAML_MAP_MAX_KIB << 10)
        return FAIL(STATUS_INVALID, "it is over the limit of %d KiB", YAML_MAP_MAX_KIB);
    reader r = {.text = text};
    if (!yaml_parser_initialize(&r.parser))
        return FAIL(STATUS_SYSTEM, "libyaml cannot start");
    yaml_parser_set_input_string(&r.parser, (const unsigned char *)text, size);
    r.anchors = cJSON_CreateObject();
    status result = visit_documents(&r, visit, user);
    cJSON_Delete(r.anchors);
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    return result == STATUS_OK ? result
                               : FAIL(result, "line %zu: %s", r.line + 1, status_message());
}
