#include "router/dialects/dialect.h"

#include <string.h>

#include "router/dialects/reply.h"
#include "router/dialects/rewrite.h"

/* These mean the same in every dialect, though most are not in its owner's documents. */
static const char *const SHARED_FIELDS[] = {
    "stream",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
    "logit_bias",
    "allowed_token_ids",
    "bad_words",
    "min_tokens",
    "ignore_eos",
    "stop_token_ids",
    "include_stop_str_in_output",
    "skip_special_tokens",
    "structured_outputs",
    "chat_template_kwargs",
    "cache_salt",
    NULL,
};

static cJSON *translate(const dialect *d, const cJSON *body, dialect_reply *reply,
                        openai_error *error)
{
    dialect_reply_init(reply, d);
    cJSON *chat = cJSON_CreateObject();
    dialect_copy_all(body, SHARED_FIELDS, chat);
    d->translate(body, chat, reply, error);
    if (!error->code)
        return chat;
    cJSON_Delete(chat);
    return NULL;
}

cJSON *dialect_translate(const dialect *d, const cJSON *body, dialect_reply *reply,
                         openai_error *error)
{
    if (d->needs_length && !json_get(body, "max_tokens"))
        openai_refuse(error, 400, "max_tokens",
                      "'max_tokens' is missing. Give the most tokens that the reply may have.");
    return translate(d, body, reply, error);
}

void dialect_count_tokens(const dialect *d, const openai_model *model, const cJSON *body,
                          buffer *json, openai_error *error)
{
    dialect_reply unused;
    cJSON *chat = translate(d, body, &unused, error);
    dialect_reply_free(&unused);
    if (!chat)
        return;
    openai_prompt prompt = {0};
    openai_prompt_read(model, chat, true, 0, &prompt, error);
    if (!error->code)
        buffer_printf(json, "{\"input_tokens\":%zu}", prompt.ids.count);
    openai_prompt_free(&prompt);
    cJSON_Delete(chat);
}

/* Refusals put a field's name in single quotes. */
static openai_error rename_field(const openai_error *error, const dialect_name *name)
{
    size_t size = strlen(name->chat);
    buffer message = {0};
    for (const char *at = error->message; *at; at++) {
        buffer_putc(&message, *at);
        if (*at == '\'' && strncmp(at + 1, name->chat, size) == 0 && at[size + 1] == '\'') {
            buffer_puts(&message, name->own);
            at += size;
        }
    }
    openai_error renamed = {0};
    const char *param = strcmp(error->param, name->chat) == 0 ? name->own : error->param;
    openai_refuse(&renamed, error->code, param, "%s", buffer_text(&message));
    buffer_free(&message);
    return renamed;
}

void dialect_write_error(const dialect *d, const openai_error *error, buffer *json)
{
    if (!d) {
        openai_error_write(error, json);
        return;
    }
    openai_error own = *error;
    for (const dialect_name *name = d->names; name->chat && own.param; name++)
        own = rename_field(&own, name);
    d->write_error(&own, json);
}
