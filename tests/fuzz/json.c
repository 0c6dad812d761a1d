/* Whatever passes the check, cJSON reads; and written back, it reads as the same again. Any bytes
 * at all can be written as a string. */
#include <assert.h>
#include <string.h>

#include "base/json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static status rewrite(const char *text, size_t size, buffer *out)
{
    cJSON *root;
    TRY(json_parse(text, size, 10000, &root));
    json_to_int64(root, &(int64_t){0});
    json_write_value(out, root);
    cJSON_Delete(root);
    return STATUS_OK;
}

static void assert_stable(buffer *text)
{
    buffer again = {0};
    status result = rewrite(text->data, text->size, &again);
    assert(result == STATUS_OK && strcmp(again.data, text->data) == 0);
    buffer_free(&again);
    buffer_free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    buffer text = {0};
    status result = rewrite((const char *)data, size, &text);
    assert(result == STATUS_OK || result == STATUS_INVALID);
    if (result == STATUS_OK)
        assert_stable(&text);
    json_write_string(&text, (const char *)data, size);
    assert_stable(&text);
    return 0;
}
