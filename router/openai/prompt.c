#include "router/openai/prompt.h"

#include <string.h>

#include "base/mem.h"
#include "router/openai/messages.h"

/* A shorter text is always tokenized, so that a refusal can give its exact length. */
enum { ALWAYS_COUNT_BYTES = 256 << 10 };

const char *openai_prompt_field(bool chat)
{
    return chat ? "messages" : "prompt";
}

/* A chat template writes its own BOS. */
bool openai_prompt_adds_special(const cJSON *body, bool chat, openai_error *error)
{
    return openai_field_bool(body, "add_special_tokens", !chat, error);
}

static void encode(const openai_model *model, bool add_special, bool chat, uint32_t max_context,
                   openai_prompt *prompt, openai_error *error)
{
    const buffer *text = &prompt->text;
    size_t fewest_tokens = text->size / model->longest_token_bytes;
    if (max_context && fewest_tokens >= max_context && text->size > ALWAYS_COUNT_BYTES)
        openai_prompt_refuse_length(chat, "at least ", fewest_tokens, max_context, error);
    if (error->code || prompt->given_as_ids)
        return;
    if (tokenizer_encode(model->tokenizer, buffer_text(text), text->size, add_special,
                         &prompt->ids) != STATUS_OK)
        openai_refuse(error, 400, openai_prompt_field(chat), "'%s' cannot be tokenized: %s.",
                      openai_prompt_field(chat), status_message());
}

void openai_prompt_read_item(const openai_model *model, const cJSON *item, bool add_special,
                             uint32_t max_context, openai_prompt *prompt, openai_error *error)
{
    if (error->code)
        return;
    prompt->given_as_ids = cJSON_IsArray(item) && item->child;
    if (cJSON_IsString(item))
        json_append_bytes(&prompt->text, item->valuestring);
    else if (prompt->given_as_ids)
        openai_read_ids(item, "prompt", &prompt->ids, error);
    else
        openai_refuse(error, 400, "prompt",
                      "'prompt' must be a string, an array of at least one token id, or an array "
                      "of those.");
    encode(model, add_special, false, max_context, prompt, error);
}

void openai_prompt_read(const openai_model *model, cJSON *body, bool chat, uint32_t max_context,
                        openai_prompt *prompt, openai_error *error)
{
    bool add_special = openai_prompt_adds_special(body, chat, error);
    if (!chat) {
        openai_prompt_read_item(model, json_get(body, "prompt"), add_special, max_context, prompt,
                                error);
        return;
    }
    openai_has_at_most(json_get(body, "messages"), OPENAI_MAX_MESSAGES, "messages", error);
    if (!error->code)
        openai_render_messages(model, body, &prompt->text, error);
    encode(model, add_special, true, max_context, prompt, error);
}

void openai_prompt_truncate(openai_prompt *prompt, size_t token_count)
{
    token_list *list = &prompt->ids;
    if (list->count <= token_count)
        return;
    memmove(list->ids, list->ids + list->count - token_count, token_count * sizeof *list->ids);
    list->ids = mem_resize(list->ids, token_count, sizeof *list->ids);
    list->count = list->capacity = token_count;
    prompt->is_truncated = true;
}

void openai_prompt_free(openai_prompt *prompt)
{
    buffer_free(&prompt->text);
    free(prompt->ids.ids);
}

void openai_prompt_refuse_length(bool chat, const char *bound, size_t token_count,
                                 uint32_t max_context, openai_error *error)
{
    /* Gateways recognise this error by its first six words. */
    openai_refuse(error, 400, openai_prompt_field(chat),
                  "This model's maximum context length is %u tokens. However, your request has "
                  "%s%zu input tokens, which leaves no room for a reply. Shorten '%s'.",
                  max_context, bound, token_count, openai_prompt_field(chat));
}
