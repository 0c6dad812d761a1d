/* Fits a request to the workers that there are now. */
#include "base/mem.h"
#include "router/openai/prompt_list.h"

static void fit_ids(openai_request *r, uint32_t vocab_size, openai_error *error)
{
    for (const openai_prompt *p = r->prompts; p < r->prompts + r->prompt_count; p++)
        for (size_t i = 0; i < p->ids.count && !error->code; i++)
            openai_check_id(p->ids.ids[i], vocab_size, openai_prompt_field(r->chat), error);
    openai_rules_check_ids(&r->tokens, vocab_size, error);
    for (size_t i = 0; i < r->asked_stop_count; i++)
        openai_check_id(r->stop_ids.ids[i], vocab_size, "stop_token_ids", error);

    const token_list *eos = &r->model->eos;
    r->stop_ids.count = r->asked_stop_count;
    for (size_t i = 0; i < eos->count && !r->ignore_eos; i++)
        if (eos->ids[i] < vocab_size)
            token_list_append(&r->stop_ids, eos->ids[i]);
    r->tokens.stop_tokens = r->stop_ids.ids;
    r->tokens.stop_count = r->stop_ids.count;
}

/* For a prompt that is shorter than the context and the pool. */
static uint32_t room_for_output(const openai_request *r, uint32_t prompt)
{
    uint32_t room = MIN(r->limits.max_context, r->limits.pool_tokens) - prompt;
    return MIN(r->wanted_tokens, room);
}

static void check_length(const openai_request *r, uint32_t prompt, openai_error *error)
{
    cluster_limits limits = r->limits;
    if (prompt >= limits.max_context) {
        openai_prompt_refuse_length(r->chat, "", prompt, limits.max_context, error);
        return;
    }
    /* A default shrinks to the pool, but what the client asked for is never cut silently. */
    uint32_t needed = MIN(MAX(r->asked_tokens, 1), limits.max_context - prompt);
    if (prompt + needed > limits.pool_tokens) {
        bool prompt_fits = prompt < limits.pool_tokens;
        const char *name = prompt_fits ? r->length_field : openai_prompt_field(r->chat);
        openai_refuse(error, 400, name,
                      "The KV pool holds %u tokens, and this request needs %u for its prompt and "
                      "%u for its reply. Reduce '%s', or start the workers with a larger pool.",
                      limits.pool_tokens, prompt, needed, name);
    } else if (r->tokens.rules.min_tokens > room_for_output(r, prompt)) {
        openai_refuse(error, 400, "min_tokens",
                      "'min_tokens' is %u, but '%s' and the context allow a reply of %u tokens.",
                      r->tokens.rules.min_tokens, r->length_field, room_for_output(r, prompt));
    }
}

void openai_request_fit(openai_request *r, cluster_limits workers, openai_error *error)
{
    if (workers.max_context == 0) {
        openai_refuse_not_ready(error);
        return;
    }
    r->limits = workers;
    for (size_t i = 0; i < r->prompt_count && !error->code; i++) {
        check_length(r, r->prompts[i].ids.count, error);
        openai_prompt_list_blame(r, i, error);
    }
    fit_ids(r, workers.vocab_size, error);
    if (!error->code)
        r->tokens = openai_request_choice(r, 0);
}

token_request openai_request_choice(const openai_request *r, size_t index)
{
    size_t prompt_index = index / r->choice_count;
    const token_list *ids = &r->prompts[prompt_index].ids;
    token_request job = r->tokens;
    job.tokens = ids->ids;
    job.token_count = job.prompt_count = ids->count;
    job.max_tokens = room_for_output(r, ids->count);
    job.sampling.choice = index % r->choice_count;
    if (job.sampling.choice > 0)
        job.prompt_top_count = TOKEN_NO_LOGPROBS;
    /* Clients repeat a prompt in a batch to sample it several times. */
    if (!r->has_seed)
        job.sampling.seed += prompt_index;
    return job;
}

void openai_refuse_not_ready(openai_error *error)
{
    openai_refuse(error, 503, NULL,
                  "No decode worker is ready. Try again when /health gives 200; /cluster lists the "
                  "workers.");
}
