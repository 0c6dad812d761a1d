#include "model/safetensors.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/mem.h"

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100000000, /* The format's own limit. */
    MAX_HEADER_VALUES = 2000000,  /* About 200,000 tensors in one file. */
};

#define CUT_SHORT "the file is cut short; download it again"

static const struct {
    const char *name;
    uint32_t size_bytes;
} dtypes[] = {
    {"BF16", 2},    {"F16", 2},  {"F32", 4}, {"F64", 8}, {"F8_E4M3", 1}, {"F8_E5M2", 1},
    {"F8_E8M0", 1}, {"BOOL", 1}, {"I8", 1},  {"U8", 1},  {"I16", 2},     {"U16", 2},
    {"I32", 4},     {"U32", 4},  {"I64", 8}, {"U64", 8},
};

/* Reads a list of at most `capacity` whole numbers, none negative. */
static bool read_sizes(const cJSON *list, uint32_t capacity, uint64_t *sizes, uint32_t *count)
{
    if (!cJSON_IsArray(list))
        return false;
    *count = 0;
    const cJSON *item;
    cJSON_ArrayForEach (item, list) {
        int64_t size;
        if (*count == capacity || !json_to_int64(item, &size) || size < 0)
            return false;
        sizes[(*count)++] = (uint64_t)size;
    }
    return true;
}

static status read_type_and_shape(const cJSON *entry, safetensors_tensor *tensor)
{
    const char *dtype = cJSON_GetStringValue(json_get(entry, "dtype"));
    for (size_t i = 0; dtype && i < COUNT_OF(dtypes); i++) {
        if (strcmp(dtype, dtypes[i].name) == 0) {
            tensor->dtype = dtypes[i].name;
            tensor->size_bytes = dtypes[i].size_bytes;
        }
    }
    if (!tensor->dtype)
        return FAIL(STATUS_UNSUPPORTED, "its dtype, %.40s, is unknown", dtype ? dtype : "none");
    if (!read_sizes(json_get(entry, "shape"), SAFETENSORS_MAX_RANK, tensor->shape, &tensor->rank))
        return FAIL(STATUS_INVALID, "its shape is not a list of up to %d sizes",
                    SAFETENSORS_MAX_RANK);
    for (uint32_t i = 0; i < tensor->rank; i++) {
        if (__builtin_mul_overflow(tensor->size_bytes, tensor->shape[i], &tensor->size_bytes))
            return FAIL(STATUS_INVALID, "its shape is larger than any file");
    }
    return STATUS_OK;
}

static status read_tensor(const cJSON *entry, const uint8_t *data, size_t data_size,
                          safetensors_tensor *tensor)
{
    TRY(read_type_and_shape(entry, tensor));
    uint64_t offsets[2];
    uint32_t count;
    if (!read_sizes(json_get(entry, "data_offsets"), 2, offsets, &count) || count != 2 ||
        offsets[0] > offsets[1])
        return FAIL(STATUS_INVALID, "its data_offsets are not a start and an end");
    if (offsets[1] - offsets[0] != tensor->size_bytes)
        return FAIL(STATUS_INVALID,
                    "its data_offsets span %" PRIu64 " bytes, but its shape needs %" PRIu64,
                    offsets[1] - offsets[0], tensor->size_bytes);
    if (offsets[1] > data_size)
        return FAIL(STATUS_INVALID, "its last %" PRIu64 " bytes are missing: " CUT_SHORT,
                    MIN(offsets[1] - data_size, tensor->size_bytes));
    tensor->data = data + offsets[0];
    return STATUS_OK;
}

/* An empty tensor goes before the one that starts where it does. */
static int by_place(const void *left, const void *right)
{
    const safetensors_tensor *a = left, *b = right;
    if (a->data != b->data)
        return a->data < b->data ? -1 : 1;
    return (a->size_bytes > b->size_bytes) - (a->size_bytes < b->size_bytes);
}

static status check_filled(const safetensors_tensor *sorted, size_t count, const uint8_t *next,
                           const uint8_t *end)
{
    for (size_t i = 0; i < count; i++) {
        if (sorted[i].data < next)
            return FAIL(STATUS_INVALID, "tensor %.200s overlaps %.200s", sorted[i].name,
                        sorted[i - 1].name);
        if (sorted[i].data > next)
            return FAIL(STATUS_INVALID, "%td bytes before tensor %.200s belong to no tensor",
                        sorted[i].data - next, sorted[i].name);
        next += sorted[i].size_bytes;
    }
    if (next != end)
        return FAIL(STATUS_INVALID, "its last %td bytes belong to no tensor", end - next);
    return STATUS_OK;
}

static status read_tensors(const cJSON *header, const uint8_t *data, size_t data_size,
                           arena *memory, safetensors_tensor **tensors, size_t *count)
{
    if (!cJSON_IsObject(header))
        return FAIL(STATUS_INVALID, "its header is not a JSON object");
    safetensors_tensor *list = arena_alloc(memory, cJSON_GetArraySize(header), sizeof *list);
    size_t listed = 0;
    const cJSON *entry;
    cJSON_ArrayForEach (entry, header) {
        if (strcmp(entry->string, "__metadata__") == 0)
            continue;
        status result = read_tensor(entry, data, data_size, &list[listed]);
        if (result != STATUS_OK)
            return FAIL(result, "tensor %.200s: %s", entry->string, status_message());
        list[listed++].name = arena_copy(memory, entry->string, strlen(entry->string));
    }
    qsort(list, listed, sizeof *list, by_place);
    TRY(check_filled(list, listed, data, data + data_size));
    *tensors = list;
    *count = listed;
    return STATUS_OK;
}

static status read_header_size(const uint8_t *file, size_t size, size_t *header_size)
{
    static const char pointer[] = "version https://git-lfs";
    if (size >= sizeof pointer && memcmp(file, pointer, sizeof pointer - 1) == 0)
        return FAIL(STATUS_INVALID, "it is a Git LFS pointer, not the weights; run `git lfs pull`");
    if (size < LENGTH_BYTES)
        return FAIL(STATUS_INVALID, "it has only %zu bytes: " CUT_SHORT, size);

    uint64_t length;
    memcpy(&length, file, LENGTH_BYTES);
    length = le64toh(length);
    if (length == 0 || length > MAX_HEADER_BYTES)
        return FAIL(STATUS_INVALID,
                    "it does not start as a safetensors file does; download it again");
    if (length > size - LENGTH_BYTES)
        return FAIL(STATUS_INVALID, "it ends within its header: " CUT_SHORT);
    *header_size = length;
    return STATUS_OK;
}

status safetensors_parse(const uint8_t *file, size_t size, arena *memory,
                         safetensors_tensor **tensors, size_t *count)
{
    size_t header_size;
    TRY(read_header_size(file, size, &header_size));
    cJSON *header;
    status result =
        json_parse((const char *)file + LENGTH_BYTES, header_size, MAX_HEADER_VALUES, &header);
    if (result != STATUS_OK)
        return FAIL(result, "its header is damaged (%s); download it again", status_message());
    size_t data_start = LENGTH_BYTES + header_size;
    result = read_tensors(header, file + data_start, size - data_start, memory, tensors, count);
    cJSON_Delete(header);
    return result;
}
