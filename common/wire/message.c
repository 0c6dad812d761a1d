/* The order of the calls below is the protocol. A new field goes at the end of its message; any
 * other change needs a new WIRE_VERSION. */
#include "wire/message.h"

#include <string.h>

#include "wire/codec.h"
#include "wire/identity.h"

_Static_assert(sizeof(token_value) == 8, "a list of token values has no padding");

static void code_text(wire_codec *c, const char **text)
{
    wire_codec_text(c, text, WIRE_MAX_TEXT_BYTES);
}

static void code_fault(wire_codec *c, wire_fault *fault)
{
    *fault = wire_codec_number(c, *fault, WIRE_FAULT_COUNT - 1);
}

static void code_finish(wire_codec *c, token_finish *finish)
{
    *finish = wire_codec_number(c, *finish, TOKEN_FINISH_COUNT - 1);
}

/* Shifted, so that TOKEN_NO_LOGPROBS travels as 0. */
static void code_top_count(wire_codec *c, int32_t *count)
{
    uint64_t shifted = (int64_t)*count - TOKEN_NO_LOGPROBS;
    shifted = wire_codec_number(c, shifted, TOKEN_MAX_TOP - TOKEN_NO_LOGPROBS);
    *count = (int32_t)((int64_t)shifted + TOKEN_NO_LOGPROBS);
}

static void code_tokens(wire_codec *c, const uint32_t **tokens, uint32_t *count)
{
    *tokens = wire_codec_list(c, *tokens, count, sizeof **tokens);
}

static void code_salt(wire_codec *c, uint8_t salt[TOKEN_SALT_BYTES])
{
    uint32_t size = TOKEN_SALT_BYTES;
    wire_codec_array(c, salt, &size, TOKEN_SALT_BYTES, 1);
    wire_codec_require(c, size == TOKEN_SALT_BYTES, "the salt is too short");
}

static void code_grant(wire_codec *c, wire_grant *grant)
{
    wire_codec_u64(c, &grant->id);
    wire_codec_u32(c, &grant->first_token);
}

static void code_ranks(wire_codec *c, const wire_rank **ranks, uint32_t *count)
{
    *ranks = wire_codec_list(c, *ranks, count, sizeof **ranks);
    wire_codec_require(c, *count <= WIRE_MAX_RANKS, "too many ranks");
}

static void code_limits(wire_codec *c, wire_limits *limits)
{
    wire_codec_u32(c, &limits->vocab_size);
    wire_codec_u32(c, &limits->max_context);
    wire_codec_u32(c, &limits->max_sequences);
    wire_codec_u32(c, &limits->page_tokens);
    wire_codec_u32(c, &limits->page_count);
}

static void code_sampling(wire_codec *c, token_sampling *sampling)
{
    wire_codec_float(c, &sampling->temperature);
    wire_codec_float(c, &sampling->min_p);
    wire_codec_u32(c, &sampling->top_k);
    wire_codec_float(c, &sampling->top_p);
    wire_codec_float(c, &sampling->repetition_penalty);
    wire_codec_float(c, &sampling->frequency_penalty);
    wire_codec_float(c, &sampling->presence_penalty);
    wire_codec_u64(c, &sampling->seed);
    wire_codec_u32(c, &sampling->choice);
    code_top_count(c, &sampling->top_count);
    sampling->biases =
        wire_codec_list(c, sampling->biases, &sampling->bias_count, sizeof *sampling->biases);
}

static void code_rules(wire_codec *c, token_rules *rules)
{
    rules->grammar = wire_codec_list(c, rules->grammar, &rules->grammar_bytes, 1);
    wire_codec_u64(c, &rules->grammar_digest);
    wire_codec_bool(c, &rules->has_gate);
    wire_codec_u32(c, &rules->gate);
    code_tokens(c, &rules->allowed, &rules->allowed_count);
    code_tokens(c, &rules->bad_words, &rules->bad_count);
    wire_codec_u32(c, &rules->min_tokens);
}

static void code_request(wire_codec *c, token_request *request)
{
    code_tokens(c, &request->tokens, &request->token_count);
    wire_codec_u32(c, &request->prompt_count);
    wire_codec_u32(c, &request->max_tokens);
    code_tokens(c, &request->stop_tokens, &request->stop_count);
    code_top_count(c, &request->prompt_top_count);
    code_salt(c, request->salt);
    code_sampling(c, &request->sampling);
    code_rules(c, &request->rules);

    uint32_t output_count = request->token_count - request->prompt_count;
    wire_codec_require(c, request->prompt_count > 0, "the prompt is empty");
    wire_codec_require(c, request->prompt_count <= request->token_count,
                       "the prompt is longer than the tokens");
    wire_codec_require(c, output_count == 0 || output_count < request->max_tokens,
                       "the output is already complete");
}

static void code_result(wire_codec *c, token_result *result)
{
    wire_codec_u32(c, &result->token);
    wire_codec_float(c, &result->logprob);
    wire_codec_u32(c, &result->rank);
    wire_codec_array(c, result->top, &result->top_count, TOKEN_MAX_TOP, sizeof *result->top);
}

/* Only a worker that speculates sends these. */
static void code_drafts(wire_codec *c, token_drafts *drafts)
{
    if (c->out ? drafts->position_count == 0 : c->field_count == 0)
        return;
    wire_codec_u32(c, &drafts->draft_count);
    wire_codec_u32(c, &drafts->token_count);
    wire_codec_array(c, drafts->accepted_counts, &drafts->position_count, TOKEN_MAX_DRAFT,
                     sizeof *drafts->accepted_counts);
}

static void code_body(wire_codec *c, wire_message *m)
{
    switch (m->kind) {
    case WIRE_HELLO:
        wire_codec_u64(c, &m->hello.worker);
        m->hello.role = wire_codec_number(c, m->hello.role, WIRE_ROLE_COUNT - 1);
        wire_codec_u32(c, &m->hello.pid);
        break;
    case WIRE_LOADING:
        m->loading.percent = wire_codec_number(c, m->loading.percent, 100);
        break;
    case WIRE_READY:
        wire_codec_text(c, &m->ready.identity, WIRE_IDENTITY_MAX_BYTES);
        code_limits(c, &m->ready.limits);
        code_text(c, &m->ready.kv_address);
        wire_codec_u32(c, &m->ready.credit_tokens);
        wire_codec_u32(c, &m->ready.costs.token_bytes);
        wire_codec_u32(c, &m->ready.costs.parity_tokens);
        wire_codec_u32(c, &m->ready.costs.stall_rows);
        code_ranks(c, &m->ready.ranks, &m->ready.rank_count);
        wire_codec_u32(c, &m->ready.stage_count);
        wire_codec_bool(c, &m->ready.expert_parallel);
        break;
    case WIRE_LOAD:
        wire_codec_u32(c, &m->load.running);
        wire_codec_u32(c, &m->load.free_pages);
        wire_codec_u32(c, &m->load.cached_pages);
        wire_codec_u32(c, &m->load.held_pages);
        wire_codec_u64(c, &m->load.backlog);
        wire_codec_u64(c, &m->load.step_ns);
        wire_codec_u64(c, &m->load.work_ns);
        break;
    case WIRE_STEPS:
        for (size_t i = 0; i < WIRE_STEP_SIZES; i++)
            wire_codec_u32(c, &m->steps.counts[i]);
        wire_codec_u64(c, &m->steps.token_count);
        code_drafts(c, &m->steps.drafts);
        break;
    case WIRE_CACHE:
        m->cache.changes =
            wire_codec_list(c, m->cache.changes, &m->cache.change_count, sizeof *m->cache.changes);
        break;
    case WIRE_ADMITTED:
        wire_codec_u32(c, &m->admitted.cached_count);
        code_grant(c, &m->admitted.grant);
        break;
    case WIRE_RECEIVED:
        code_fault(c, &m->received.fault);
        wire_codec_u64(c, &m->received.size_bytes);
        wire_codec_u64(c, &m->received.duration_ns);
        wire_codec_u32(c, &m->received.frame_count);
        break;
    case WIRE_SCORE:
    case WIRE_TOKEN:
        wire_codec_u32(c, &m->token.position);
        code_result(c, &m->token.result);
        code_finish(c, &m->token.finish);
        break;
    case WIRE_ENDED:
        code_finish(c, &m->ended.finish);
        code_text(c, &m->ended.reason);
        wire_codec_bool(c, &m->ended.is_requests_fault);
        break;
    case WIRE_COMPUTED:
        wire_codec_u64(c, &m->computed.wait_ns);
        break;
    case WIRE_SENT:
        code_fault(c, &m->sent.fault);
        break;
    case WIRE_PAIRED:
        wire_codec_u64(c, &m->paired.decode);
        wire_codec_bool(c, &m->paired.ready);
        code_text(c, &m->paired.transport);
        wire_codec_u64(c, &m->paired.bytes_per_s);
        code_text(c, &m->paired.via);
        wire_codec_bool(c, &m->paired.from_gpu);
        wire_codec_bool(c, &m->paired.to_gpu);
        break;
    case WIRE_REJECT:
        code_text(c, &m->reject.reason);
        break;
    case WIRE_ADMIT:
        code_request(c, &m->admit.request);
        wire_codec_u64(c, &m->admit.prefill);
        wire_codec_u32(c, &m->admit.min_tokens);
        break;
    case WIRE_RECALL:
        code_fault(c, &m->recall.fault);
        break;
    case WIRE_PREFILL:
        code_tokens(c, &m->prefill.tokens, &m->prefill.token_count);
        code_salt(c, m->prefill.salt);
        wire_codec_u64(c, &m->prefill.decode);
        code_grant(c, &m->prefill.grant);
        wire_codec_require(c, m->prefill.grant.first_token <= m->prefill.token_count,
                           "the grant starts past the tokens");
        break;
    case WIRE_PAIR:
    case WIRE_UNPAIR:
        wire_codec_u64(c, &m->pair.decode);
        code_text(c, &m->pair.kv_address);
        code_ranks(c, &m->pair.ranks, &m->pair.rank_count);
        break;
    case WIRE_RANK:
        wire_codec_u32(c, &m->rank.topic);
        m->rank.bytes = wire_codec_list(c, m->rank.bytes, &m->rank.size, 1);
        break;
    case WIRE_DRAINING:
    case WIRE_RELEASE:
    case WIRE_REFUSED:
    case WIRE_PREEMPTED:
    case WIRE_CANCEL:
    case WIRE_KIND_COUNT:
        break;
    }
}

static void code_message(wire_codec *c, wire_message *m)
{
    m->kind = wire_codec_number(c, m->kind, WIRE_KIND_COUNT - 1);
    wire_codec_u64(c, &m->request);
    wire_codec_u32(c, &m->attempt);
    code_body(c, m);
    wire_codec_finish(c);
}

void wire_encode(const wire_message *message, buffer *out)
{
    wire_codec writer = wire_codec_writer(out);
    wire_message copy = *message;
    code_message(&writer, &copy);
}

status wire_decode(const char *bytes, size_t size, size_t *offset, arena *memory,
                   wire_message *message)
{
    wire_codec reader = wire_codec_reader(bytes, size, *offset, memory);
    wire_message found;
    memset(&found, 0, sizeof found); /* An initializer need only clear the union's first member. */
    code_message(&reader, &found);
    if (reader.problem)
        return FAIL(STATUS_INVALID, "a control message is damaged: %s", reader.problem);
    *offset = reader.offset;
    *message = found;
    return STATUS_OK;
}
