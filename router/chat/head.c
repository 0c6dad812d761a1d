#include "router/chat/head.h"

#include "base/mem.h"
#include "router/chat/jinja/jinja.h"
#include "router/chat/marker.h"

static bool has_only(const char *text, const char *end, const char *bytes)
{
    while (text < end && *text && strchr(bytes, *text))
        text++;
    return text == end;
}

bool chat_head_read_words(const chat_syntax *syntax, const char *text, size_t size, buffer *name)
{
    const char *end = text + size;
    const char *separator = memmem(text, size, syntax->separator, strlen(syntax->separator));
    if (!separator)
        return false;
    const char *rest = separator + strlen(syntax->separator), *from = text, *to = separator;
    if (!syntax->is_name_first) {
        from = rest;
        while (rest < end && *rest != '\n' && *rest != '`')
            rest++;
        to = rest;
    }
    jinja_trim(&from, &to);
    if (!chat_is_function_name(from, to - from) || !has_only(rest, end, CHAT_BLANKS "```json"))
        return false;
    buffer_append(name, from, to - from);
    return true;
}

static const cJSON *arguments_of(const cJSON *call)
{
    const cJSON *arguments = json_get(call, "arguments");
    return arguments ? arguments : json_get(call, "parameters");
}

/* NULL unless it is an object with a name. */
static cJSON *parse_call(const char *text, size_t size)
{
    cJSON *call;
    if (json_parse(text, size, size, &call) != STATUS_OK)
        return NULL;
    const char *name = cJSON_GetStringValue(json_get(call, "name"));
    if (name && chat_is_function_name(name, strlen(name)))
        return call;
    cJSON_Delete(call);
    return NULL;
}

bool chat_head_read_object(const char *text, size_t size, buffer *name)
{
    buffer closed = {0};
    buffer_append(&closed, text, size);
    buffer_puts(&closed, "}}");
    cJSON *call = parse_call(closed.data, closed.size);
    const cJSON *arguments = arguments_of(call);
    bool found = cJSON_IsObject(arguments) && !arguments->next;
    if (found)
        buffer_puts(name, json_get(call, "name")->valuestring);
    cJSON_Delete(call);
    buffer_free(&closed);
    return found;
}

bool chat_head_read_call(const chat_syntax *syntax, const char *text, size_t size, buffer *name,
                         buffer *arguments)
{
    cJSON *call = parse_call(text, size);
    const cJSON *given = arguments_of(call);

    /* With no marker, only its arguments tell a call from an answer that has a "name". */
    bool found = call && (given || !syntax->is_bare);
    if (found && cJSON_IsString(given))
        json_append_bytes(arguments, given->valuestring);
    else if (found && given)
        json_write_value(arguments, given);
    if (found)
        buffer_puts(name, json_get(call, "name")->valuestring);
    cJSON_Delete(call);
    return found;
}

bool chat_head_ends_in_key(const char *text, size_t size)
{
    static const char *const keys[] = {"\"name\"", "\"type\"", "\"parameters\"", "\"arguments\""};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (chat_marker_ends(keys[i], text, size))
            return true;
    return false;
}
