#include "tests/support/json_dump.h"

static void dump_string(buffer *out, const char *tree_string)
{
    buffer bytes = {0};
    json_append_bytes(&bytes, tree_string);
    json_write_string(out, bytes.data, bytes.size);
    buffer_free(&bytes);
}

static void dump_members(buffer *out, const cJSON *node, const char *brackets)
{
    buffer_putc(out, brackets[0]);
    for (const cJSON *member = node->child; member; member = member->next) {
        if (member->string) {
            dump_string(out, member->string);
            buffer_putc(out, ':');
        }
        json_dump(out, member);
        if (member->next)
            buffer_putc(out, ',');
    }
    buffer_putc(out, brackets[1]);
}

void json_dump(buffer *out, const cJSON *node)
{
    if (cJSON_IsString(node))
        dump_string(out, node->valuestring);
    else if (cJSON_IsNumber(node))
        buffer_puts(out, node->valuestring);
    else if (cJSON_IsArray(node) || cJSON_IsObject(node))
        dump_members(out, node, cJSON_IsArray(node) ? "[]" : "{}");
    else
        buffer_puts(out, cJSON_IsNull(node) ? "null" : cJSON_IsTrue(node) ? "true" : "false");
}
