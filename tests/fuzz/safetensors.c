/* Whatever is accepted must be tensors that lie end to end, up to the end of the file. */
#include <assert.h>

#include "model/safetensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    arena memory = {0};
    safetensors_tensor *tensors;
    size_t count;
    if (safetensors_parse(data, size, &memory, &tensors, &count) == STATUS_OK) {
        const uint8_t *end = data + size;
        while (count-- > 0) {
            assert(tensors[count].data > data && tensors[count].size_bytes < size);
            assert(tensors[count].data + tensors[count].size_bytes == end);
            end = tensors[count].data;
        }
    }
    arena_free(&memory);
    return 0;
}
