#include "router/openai/tokenize.h"

#include "base/mem.h"
#include "router/openai/prompt.h"

enum { MAX_DECODED_BYTES = 32 << 20 };

void openai_tokenize(const openai_model *model, cJSON *body, cluster_limits workers, buffer *json,
                     openai_error *error)
{
    openai_prompt prompt = {0};
    bool chat = json_get(body, "messages");
    if (!chat && !openai_field(body, "prompt", cJSON_String, error))
        openai_refuse(error, 400, "prompt", "Give either 'prompt' or 'messages'.");
    openai_prompt_read(model, body, chat, 0, &prompt, error);
    if (!error->code) {
        buffer_printf(json, "{\"count\":%zu,", prompt.ids.count);
        openai_model_write_length(model, workers, json);
        buffer_puts(json, ",\"tokens\":");
        openai_write_ids(&prompt.ids, json);
        buffer_putc(json, '}');
    }
    openai_prompt_free(&prompt);
}

void openai_detokenize(const openai_model *model, cJSON *body, cluster_limits workers, buffer *json,
                       openai_error *error)
{
    const cJSON *tokens = openai_field(body, "tokens", cJSON_Array, error);
    if (!tokens)
        openai_refuse(error, 400, "tokens", "'tokens' must be an array of token ids.");
    token_list ids = {0};
    openai_read_ids(tokens, "tokens", &ids, error);

    uint32_t vocab_size = openai_model_limits(model, workers).vocab_size;
    vocab_size = MAX(vocab_size, tokenizer_size(model->tokenizer));
    buffer bytes = {0};
    for (size_t i = 0; i < ids.count && !error->code; i++) {
        openai_check_id(ids.ids[i], vocab_size, "tokens", error);
        size_t size;
        const char *token = tokenizer_bytes(model->tokenizer, ids.ids[i], &size);
        buffer_append(&bytes, token, size);
        if (bytes.size > MAX_DECODED_BYTES)
            openai_refuse(error, 400, "tokens", "'tokens' make over %d MiB of text. Send fewer.",
                          MAX_DECODED_BYTES >> 20);
    }
    if (!error->code) {
        buffer_puts(json, "{\"prompt\":");
        json_write_string(json, buffer_text(&bytes), bytes.size);
        buffer_putc(json, '}');
    }
    buffer_free(&bytes);
    free(ids.ids);
}
