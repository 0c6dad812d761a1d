/* safetensors.h: the bytes of one safetensors file, as tensors. */
#ifndef MODEL_SAFETENSORS_H
#define MODEL_SAFETENSORS_H

#include <stdint.h>

#include "base/arena.h"
#include "base/status.h"

enum { SAFETENSORS_MAX_RANK = 8 };

typedef struct {
    const char *name;
    const char *dtype; /* As the format spells it: "BF16". */
    uint32_t rank;
    uint64_t shape[SAFETENSORS_MAX_RANK];
    const uint8_t *data; /* Within the file's bytes, at any alignment. */
    uint64_t size_bytes;
} safetensors_tensor;

/* Checks that the tensors fill the file exactly, each as large as its shape and type make it, and
 * lists them in the file's order. The list and its names go into the arena. A failure names the
 * tensor where one is at fault; the caller adds the file. */
status safetensors_parse(const uint8_t *file, size_t size, arena *memory,
                         safetensors_tensor **tensors, size_t *count);

#endif
