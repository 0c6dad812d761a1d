/* Any source either fails with a line number, or renders valid UTF-8 within its bounds. Rendering
 * changes nothing in the program, so a second time gives the same. */
#include <assert.h>
#include <string.h>
#include <utf8proc.h>

#include "router/chat/jinja/jinja.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const jinja_limits limits = {
    .steps = 50000, .memory_bytes = 1 << 20, .string_bytes = 1 << 16};

static const char conversation[] =
    "[{\"role\": \"user\", \"content\": \" \u00e9\\u0000\u4e16 \U0001F600\\n\"},"
    " {\"role\": \"assistant\", \"content\": null, \"n\": [1.0, -9223372036854775808, 1e300,"
    "  123456789012345678901234567890, true, {}]}]";

static void assert_utf8(const buffer *text)
{
    int32_t character;
    for (size_t at = 0; at < text->size;) {
        ptrdiff_t size = utf8proc_iterate((uint8_t *)text->data + at, text->size - at, &character);
        assert(size > 0);
        at += size;
    }
}

static status render(const jinja_program *program, buffer *out)
{
    cJSON *messages;
    status s = json_parse(conversation, sizeof conversation - 1, 100, &messages);
    assert(s == STATUS_OK);
    s = jinja_render(program, &(jinja_variable){"messages", messages}, 1, &limits, out);
    cJSON_Delete(messages);
    assert(out->size <= (s == STATUS_OK ? limits.string_bytes : 0));
    assert_utf8(out);
    return s;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    jinja_program *program = NULL;
    buffer first = {0}, second = {0};
    status s = jinja_compile((const char *)data, size, &program);
    if (s == STATUS_OK)
        s = render(program, &first);
    assert(s == STATUS_OK || strncmp(status_message(), "line ", 5) == 0);
    if (s == STATUS_OK && !memmem(data, size, "strftime_now", strlen("strftime_now"))) {
        s = render(program, &second);
        assert(s == STATUS_OK && first.size == second.size);
        assert(memcmp(buffer_text(&first), buffer_text(&second), first.size) == 0);
    }
    buffer_free(&first);
    buffer_free(&second);
    jinja_destroy(program);
    return 0;
}
