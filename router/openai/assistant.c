#include "router/openai/assistant.h"

void openai_write_message(const openai_choice *c, buffer *json)
{
    buffer_puts(json, "{\"role\":\"assistant\",\"refusal\":null,\"reasoning\":null,\"content\":");
    json_write_string(json, buffer_text(&c->text.bytes), c->text.bytes.size);
    buffer_putc(json, '}');
}

void openai_write_delta(const openai_choice *c, size_t from, size_t to, buffer *json)
{
    buffer_puts(json, "{\"content\":");
    json_write_string(json, buffer_text(&c->text.bytes) + from, to - from);
    buffer_putc(json, '}');
}

const char *openai_finish_reason(const openai_choice *c)
{
    return c->finish == TOKEN_FINISH_STOP ? "stop" : "length";
}
