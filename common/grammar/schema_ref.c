/* Where a `$ref` leads. */
#include <curl/curl.h>
#include <stdio.h>
#include <string.h>

#include "grammar/schema_parts.h"

enum { MAX_VALUES = 100000 };

/* `inner_id` is an `$id` around this place, other than the root's. */
static void survey(schema_compiler *c, const cJSON *json, const cJSON *inner_id, size_t *count)
{
    if (++*count > MAX_VALUES)
        schema_refuse(c, NULL, "the schema has more than %d JSON values: make it smaller",
                      MAX_VALUES);
    const cJSON *id = json == c->root ? NULL : json_get(json, "$id");
    if (id && cJSON_IsString(id) && id->valuestring[0] != '#')
        inner_id = id;
    if (inner_id && cJSON_IsString(json_get(json, "$ref")))
        schema_refuse(c, inner_id,
                      "'$id' is not supported around a '$ref': remove it, and refer from the root");
    for (const cJSON *member = json->child; member && !c->refused; member = member->next)
        survey(c, member, inner_id, count);
}

void schema_survey(schema_compiler *c)
{
    survey(c, c->root, NULL, &(size_t){0});
}

static const cJSON *member_of(schema_compiler *c, const cJSON *parent, const char *name)
{
    /* They are filed at the first visit, with a mark under a key that is not UTF-8. */
    const void *owner = &parent->child;
    void **is_filed = schema_slot(c, owner, "\xff", 1);
    size_t index = 0;
    for (cJSON *member = *is_filed ? NULL : parent->child; member; member = member->next) {
        char number[24];
        snprintf(number, sizeof number, "%zu", index++);
        const char *key = cJSON_IsObject(parent) ? member->string : number;
        *is_filed = *schema_slot(c, owner, key, strlen(key)) = member;
    }
    return name[0] == '\xff' ? NULL : schema_find(c, owner, name, strlen(name));
}

static void undo_tildes(char *name)
{
    char *to = name;
    for (const char *from = name; *from; from++)
        if (from[0] == '~' && (from[1] == '0' || from[1] == '1'))
            *to++ = *++from == '0' ? '~' : '/';
        else
            *to++ = *from;
    *to = '\0';
}

const cJSON *schema_follow(schema_compiler *c, const cJSON *ref)
{
    const char *text = ref->valuestring;
    size_t base_size = strcspn(text, "#");
    const cJSON *id = base_size ? member_of(c, c->root, "$id") : NULL;
    bool is_ours =
        !base_size || (cJSON_IsString(id) && !strncmp(id->valuestring, text, base_size) &&
                       strcspn(id->valuestring, "#") == base_size);
    const char *fragment = text + base_size + (text[base_size] == '#');
    if (!is_ours || (*fragment && *fragment != '/')) {
        schema_refuse(c, ref, "'$ref' must point into this schema, as \"#/$defs/Name\" does");
        return NULL;
    }

    char *pointer = curl_easy_unescape(NULL, fragment, 0, NULL), *rest = pointer;
    const cJSON *target = strsep(&rest, "/") ? c->root : NULL;
    for (char *name; target && (name = strsep(&rest, "/"));) {
        undo_tildes(name);
        target = member_of(c, target, name);
    }
    curl_free(pointer);
    if (!target)
        schema_refuse(c, ref, "'$ref' points to \"%.100s\", which the schema lacks", text);
    return target;
}
