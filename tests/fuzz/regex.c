/* A pattern is refused with a message, or gives a program whose masks are exact. What those lead to
 * is UTF-8, or the inside of a JSON string. */
#include <assert.h>

#include "base/json.h"
#include "base/utf8.h"
#include "grammar/regex.h"
#include "tests/support/grammar_rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_text(const buffer *text, grammar_regex_use use)
{
    for (size_t at = 0, length; at < text->size; at += length)
        assert(utf8_measure(text->data + at, text->size - at, &length));
    if (use == GRAMMAR_REGEX_WHOLE)
        return;
    buffer quoted = {0};
    cJSON *string;
    buffer_printf(&quoted, "\"%s\"", buffer_text(text));
    assert(json_parse(quoted.data, quoted.size, 1, &string) == STATUS_OK);
    cJSON_Delete(string);
    buffer_free(&quoted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    grammar_regex_use use = size % 2 ? GRAMMAR_REGEX_JSON : GRAMMAR_REGEX_WHOLE;
    grammar_builder *b = grammar_builder_create();
    grammar_node root;
    buffer program = {0}, text = {0};
    status result = grammar_regex(b, (const char *)data, size, use, &root);
    if (result == STATUS_OK)
        result = grammar_builder_finish(b, root, &program);
    assert(result == STATUS_OK || result == STATUS_INVALID);
    if (result == STATUS_OK) {
        bool complete;
        const char *fault = rig_wander(program.data, program.size, size, 3, &text, &complete);
        assert(!fault || strstr(fault, " too "));
        if (!fault && complete)
            check_text(&text, use);
    }
    buffer_free(&program);
    buffer_free(&text);
    grammar_builder_destroy(b);
    return 0;
}
