/* Whatever a model writes, it parses the same in pieces as whole. The first byte is the settings.
 */
#include <assert.h>
#include <string.h>

#include "tests/support/parse_reply.h"
#include "tokenizer/tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    unsigned style = data[0] & 7;
    chat_parsing parsing = {
        .tools = style <= CHAT_TOOLS_LIST ? style : CHAT_TOOLS_NONE,
        .function = style == 7 ? "f" : NULL,
        .one_call = data[0] & 8,
        .is_constrained = data[0] & 16,
        .thinking = data[0] >> 5 & 3,
        .calls_first = data[0] & 128,
    };
    buffer text = {0}, whole = {0}, split = {0};
    tokenizer_stream stream = {0};
    tokenizer_stream_push(&stream, (const char *)data + 1, size - 1, &text);

    dice d = {size};
    parse_reply(&parsing, text.data, text.size, 0, &d, &whole);
    parse_reply(&parsing, text.data, text.size, 1 + size % 8, &d, &split);
    assert(whole.size == split.size &&
           memcmp(buffer_text(&whole), buffer_text(&split), whole.size) == 0);
    buffer_free(&text);
    buffer_free(&whole);
    buffer_free(&split);
    return 0;
}
