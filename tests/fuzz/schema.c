/* Any JSON is compiled or refused. Every text that is drawn from a schema's grammar is JSON. */
#include <assert.h>
#include <string.h>

#include "grammar/schema.h"
#include "tests/support/text_walk.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void draw(const buffer *program, uint64_t seed)
{
    buffer text = {0};
    if (text_walk_draw(program, &(dice){seed}, 500, &text)) {
        cJSON *value = NULL;
        status result = json_parse(text.data, text.size, SIZE_MAX, &value);
        assert(result == STATUS_OK || strstr(status_message(), "deep"));
        cJSON_Delete(value);
    }
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    cJSON *schema;
    if (json_parse((const char *)data, size, 10000, &schema) != STATUS_OK)
        return 0;
    grammar_builder *b = grammar_builder_create();
    grammar_node root;
    buffer program = {0};
    status result = grammar_schema(b, schema, &root);
    if (result == STATUS_OK)
        result = grammar_builder_finish(b, root, &program);
    assert(result == STATUS_OK || result == STATUS_INVALID);
    if (result == STATUS_OK)
        draw(&program, size);
    buffer_free(&program);
    grammar_builder_destroy(b);
    cJSON_Delete(schema);
    return 0;
}
