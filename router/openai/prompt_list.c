#include "router/openai/prompt_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"

enum { BYTES_PER_TOKEN = 4 }; /* Roughly, in prose. */

/* How many tokens of each prompt to keep, or 0 for all. */
static size_t read_truncation(const openai_request *r, const cJSON *body, uint32_t max_context,
                              openai_error *error)
{
    const char *name = "truncate_prompt_tokens";
    int64_t count = openai_field_integer(body, name, -1, INT32_MAX, 0, error);
    if (count == 0 && json_get(body, name))
        openai_refuse(error, 400, name, "'%s' must be at least 1, or -1 for all that fits.", name);
    if (count >= 0 || max_context == 0)
        return MAX(count, 0);

    /* A chat with no limit of its own gets whatever the prompt leaves. */
    int64_t reply = r->chat && r->asked_tokens < 0 ? 1 : MAX(r->wanted_tokens, 1);
    if (reply >= max_context)
        openai_refuse(error, 400, name,
                      "'%s' is -1, but a reply of %" PRId64
                      " tokens leaves no room for a prompt in "
                      "a context of %u. Reduce '%s'.",
                      name, reply, max_context, r->length_field);
    return MAX(max_context - reply, 0);
}

void openai_prompt_list_blame(const openai_request *r, size_t index, openai_error *error)
{
    if (!error->code || r->prompt_count == 1)
        return;
    size_t length = strlen(error->message);
    snprintf(error->message + length, sizeof error->message - length, " See prompt[%zu].", index);
}

/* Makes room for the prompts, and returns the first of a completion's. */
static const cJSON *count_prompts(openai_request *r, const cJSON *body, openai_error *error)
{
    const cJSON *value = r->chat ? NULL : json_get(body, "prompt");
    const cJSON *first = value && cJSON_IsArray(value) ? value->child : NULL;
    bool is_batch = (cJSON_IsString(first) || cJSON_IsArray(first)) &&
                    openai_has_at_most(value, OPENAI_MAX_PROMPTS, "prompt", error);
    r->prompt_count = is_batch ? cJSON_GetArraySize(value) : 1;
    r->prompts = mem_alloc(r->prompt_count, sizeof *r->prompts);
    if (openai_request_count(r) > OPENAI_MAX_CHOICES)
        openai_refuse(error, 400, "n",
                      "%zu prompts and an 'n' of %zu make over %d choices. Split the request.",
                      r->prompt_count, r->choice_count, OPENAI_MAX_CHOICES);
    return is_batch ? first : value;
}

void openai_prompt_list_read(openai_request *r, cJSON *body, uint32_t max_context,
                             openai_error *error)
{
    const char *name = openai_prompt_field(r->chat);
    const cJSON *item = count_prompts(r, body, error);
    size_t kept_count = read_truncation(r, body, max_context, error), token_count = 0;
    uint32_t longest = kept_count ? 0 : max_context;
    bool add_special = openai_prompt_adds_special(body, r->chat, error);
    for (size_t i = 0; i < r->prompt_count && !error->code; i++, item = item ? item->next : NULL) {
        openai_prompt *prompt = &r->prompts[i];
        if (r->chat)
            openai_prompt_read(r->model, body, true, longest, prompt, error);
        else
            openai_prompt_read_item(r->model, item, add_special, longest, prompt, error);
        if (!prompt->given_as_ids && prompt->text.size == 0)
            openai_refuse(error, 400, name, "'%s' must not be empty.", name);
        if (prompt->ids.count == 0)
            openai_refuse(error, 400, name, "This model has no token for any of '%s'.", name);
        if (kept_count)
            openai_prompt_truncate(prompt, kept_count);
        if (max_context && prompt->ids.count >= max_context)
            openai_prompt_refuse_length(r->chat, "", prompt->ids.count, max_context, error);
        openai_prompt_list_blame(r, i, error);

        token_count += prompt->ids.count;
        if (token_count > OPENAI_MAX_PROMPT_TOKENS)
            openai_refuse(error, 400, name, "'%s' has over %d tokens in all. Split the request.",
                          name, OPENAI_MAX_PROMPT_TOKENS);
    }
}

void openai_prompt_list_drop_texts(openai_request *r)
{
    for (openai_prompt *p = r->prompts; p < r->prompts + r->prompt_count; p++)
        if (!r->echo || p->is_truncated)
            buffer_free(&p->text);
}

size_t openai_prompt_list_bytes(const openai_request *r)
{
    size_t size = openai_prompt_list_repeats(r) * sizeof(token_value);
    for (const openai_prompt *p = r->prompts; p < r->prompts + r->prompt_count; p++)
        size += p->text.size + p->ids.count * sizeof *p->ids.ids;
    return size;
}

size_t openai_prompt_list_repeats(const openai_request *r)
{
    size_t token_count = 0;
    for (size_t i = 0; i < r->prompt_count; i++)
        token_count += r->prompts[i].ids.count;
    size_t per_token = r->return_token_ids + (size_t)(r->prompt_logprobs + 1);
    if (r->echo)
        per_token += 1 + MAX(r->tokens.sampling.top_count, 0);
    return (token_count * per_token + r->lead.size / BYTES_PER_TOKEN) * r->choice_count;
}

void openai_prompt_list_check_repeats(const openai_request *r, openai_error *error)
{
    size_t count = openai_prompt_list_repeats(r);
    const char *name = r->choice_count > 1 ? "n" : "prompt";
    if (openai_request_count(r) > 1 && count > OPENAI_MAX_REPEATS)
        openai_refuse(error, 400, name,
                      "The choices would give back %zu tokens and alternatives of their prompts, "
                      "and the limit is %d. Reduce '%s', or split the request.",
                      count, OPENAI_MAX_REPEATS, name);
}
