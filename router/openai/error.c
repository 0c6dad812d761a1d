#include "router/openai/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"

void openai_refuse(openai_error *error, int code, const char *param, const char *format, ...)
{
    if (error->code)
        return;
    error->code = code;
    error->param = param;
    va_list args;
    va_start(args, format);
    vsnprintf(error->message, sizeof error->message, format, args);
    va_end(args);
}

static const char *type_of(int code)
{
    switch (code) {
    case 401:
        return "AuthenticationError";
    case 404:
        return "NotFoundError";
    case 429:
        return "RateLimitError";
    case 500:
        return "InternalServerError";
    case 503:
        return "ServiceUnavailableError";
    default:
        return "BadRequestError";
    }
}

void openai_error_write(const openai_error *error, buffer *json)
{
    buffer_puts(json, "{\"error\":{\"message\":");
    json_write_text(json, error->message);
    buffer_printf(json, ",\"type\":\"%s\",\"param\":", type_of(error->code));
    if (error->param)
        json_write_text(json, error->param);
    else
        buffer_puts(json, "null");
    buffer_printf(json, ",\"code\":%d}}", error->code);
}
