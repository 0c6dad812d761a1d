/* error.h: a refusal, in OpenAI's shape. */
#ifndef ROUTER_OPENAI_ERROR_H
#define ROUTER_OPENAI_ERROR_H

#include <stdbool.h>

#include "base/buffer.h"

/* A zeroed error is none. */
typedef struct {
    int code;          /* The HTTP status. */
    const char *param; /* The field at fault, in static storage; or NULL. */
    char message[1024];
} openai_error;

/* Only the first refusal is kept, so a reader may go through many fields and look once. */
void openai_refuse(openai_error *error, int code, const char *param, const char *format, ...)
    PRINTF_LIKE(4);

void openai_error_write(const openai_error *error, buffer *json);

#endif
