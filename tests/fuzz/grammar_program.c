/* Any bytes are refused as a program, or give exact masks that lead into no dead end. */
#include <assert.h>

#include "tests/support/grammar_rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    buffer text = {0};
    const char *fault = rig_wander(data, size, size, 4, &text, &(bool){0});
    assert(!fault || fault == status_message());
    buffer_free(&text);
    return 0;
}
