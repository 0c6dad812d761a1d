#include "bench/serve/body.h"

#include <string.h>

#include "bench/serve/schemas.h"

enum { EXTRA_MAX_VALUES = 1 << 18 };

status load_extra_parse(const char *text, cJSON **extra)
{
    cJSON *root;
    TRY(json_parse(text, strlen(text), EXTRA_MAX_VALUES, &root));
    if (!cJSON_IsObject(root)) {
        cJSON_Delete(root);
        return FAIL(STATUS_INVALID, "it is not an object");
    }
    *extra = root;
    return STATUS_OK;
}

void load_extra_append(const char *text, buffer *out)
{
    const char *first = strchr(text, '"');
    if (first)
        buffer_printf(out, ",%.*s", (int)(strrchr(text, '}') - first), first);
}

/* Begins a member, unless the extra body has its own. */
static bool member(const cJSON *extra, const char *name, buffer *out)
{
    if (cJSON_GetObjectItemCaseSensitive(extra, name))
        return false;
    buffer_printf(out, ",\"%s\":", name);
    return true;
}

void load_body_write(const load_plan *plan, const cJSON *extra, uint32_t index, buffer *out)
{
    const load_target *t = plan->target;
    size_t start = out->size;
    if (member(extra, "model", out))
        json_write_text(out, t->model);
    if (member(extra, t->chat ? "messages" : "prompt", out)) {
        if (t->chat)
            buffer_puts(out, "[{\"role\":\"user\",\"content\":[{\"type\":\"text\",\"text\":");
        load_traffic_spell(plan->traffic, index, plan->words, t->as_ids, out);
        if (t->chat)
            buffer_puts(out, "}]}]");
    }
    if (member(extra, t->chat ? "max_completion_tokens" : "max_tokens", out))
        buffer_printf(out, "%u", plan->traffic->requests[index].output_len);
    if (!t->chat && member(extra, "repetition_penalty", out))
        buffer_puts(out, "1.0");
    if (!t->chat && member(extra, "logprobs", out))
        buffer_puts(out, t->logprobs ? t->logprobs : "null");
    if (member(extra, "stream", out))
        buffer_puts(out, "true");
    if (member(extra, "stream_options", out))
        buffer_puts(out, "{\"include_usage\":true}");
    if (t->ignore_eos && member(extra, "ignore_eos", out))
        buffer_puts(out, "true");
    if (plan->first_schema && member(extra, "response_format", out))
        load_schema_write(plan->first_schema + index, out);
    if (extra)
        load_extra_append(t->extra_body, out);
    out->data[start] = '{'; /* In place of the first comma. */
    buffer_putc(out, '}');
}
