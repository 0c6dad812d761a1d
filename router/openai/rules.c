#include "router/openai/rules.h"

#include <string.h>

#include "base/mem.h"

enum { MAX_BIAS = 100 };

static void read_biases(const cJSON *body, openai_rules *rules, token_sampling *sampling,
                        openai_error *error)
{
    const cJSON *biases = openai_field(body, "logit_bias", cJSON_Object, error), *item;
    if (!biases || !openai_has_at_most(biases, TOKEN_MAX_BIASES, "logit_bias", error))
        return;
    sampling->biases = rules->biases = mem_alloc(cJSON_GetArraySize(biases), sizeof *rules->biases);
    cJSON_ArrayForEach (item, biases) {
        char *end;
        long long id = strtoll(item->string, &end, 10);
        if (end == item->string || *end || id < 0 || id > INT32_MAX || !cJSON_IsNumber(item)) {
            openai_refuse(
                error, 400, "logit_bias",
                "'logit_bias' must map token ids to numbers; its entry \"%.40s\" does not.",
                item->string);
            return;
        }
        double bias = MAX(-MAX_BIAS, MIN(item->valuedouble, MAX_BIAS));
        rules->biases[sampling->bias_count++] = (token_value){id, (float)bias};
    }
}

static void read_allowed(const cJSON *body, token_list *allowed, openai_error *error)
{
    const char *name = "allowed_token_ids";
    const cJSON *ids = openai_field(body, name, cJSON_Array, error);
    if (ids && !ids->child)
        openai_refuse(error, 400, name, "'%s' must not be empty. Leave it out to allow all.", name);
    if (openai_has_at_most(ids, OPENAI_MAX_ALLOWED, name, error))
        openai_read_ids(ids, name, allowed, error);
}

static void append_word(token_list *words, const token_list *word)
{
    token_list_append(words, word->count);
    for (size_t i = 0; i < word->count; i++)
        token_list_append(words, word->ids[i]);
}

/* Within a sentence a word has other tokens, as the first of them takes in the space before it. As
 * in vLLM, that spelling is forbidden too only if it has as many tokens. */
static status add_spellings(const tokenizer *t, const buffer *spaced, token_list *words)
{
    token_list bare = {0}, within = {0};
    status result = tokenizer_encode(t, spaced->data + 1, spaced->size - 1, false, &bare);
    if (result == STATUS_OK)
        result = tokenizer_encode(t, spaced->data, spaced->size, false, &within);
    if (result == STATUS_OK && bare.count > 0) {
        append_word(words, &bare);
        if (within.count == bare.count && within.ids[0] != bare.ids[0])
            append_word(words, &within);
    }
    free(bare.ids);
    free(within.ids);
    return result;
}

static void read_bad_word(const tokenizer *t, const cJSON *item, token_list *words,
                          openai_error *error)
{
    const char *word = cJSON_IsString(item) ? item->valuestring : "";
    buffer spaced = {0};
    buffer_putc(&spaced, ' ');
    json_append_bytes(&spaced, word + strspn(word, " \t\n\v\f\r"));
    if (spaced.size == 1 || spaced.size - 1 > OPENAI_MAX_BAD_WORD_BYTES)
        openai_refuse(error, 400, "bad_words",
                      "Each of 'bad_words' must be a string of 1 to %d bytes, and not blank.",
                      OPENAI_MAX_BAD_WORD_BYTES);
    else if (add_spellings(t, &spaced, words) != STATUS_OK)
        openai_refuse(error, 400, "bad_words", "'bad_words' cannot be tokenized: %s.",
                      status_message());
    else if (words->count > TOKEN_MAX_BAD_TOKENS)
        openai_refuse(error, 400, "bad_words", "'bad_words' make over %d tokens. Send fewer.",
                      TOKEN_MAX_BAD_TOKENS);
    buffer_free(&spaced);
}

static void read_bad_words(const tokenizer *t, const cJSON *body, token_list *words,
                           openai_error *error)
{
    const cJSON *list = openai_field(body, "bad_words", cJSON_Array, error);
    if (list && openai_has_at_most(list, OPENAI_MAX_BAD_WORDS, "bad_words", error))
        for (const cJSON *item = list->child; item && !error->code; item = item->next)
            read_bad_word(t, item, words, error);
}

void openai_rules_read(const openai_model *model, const cJSON *body, openai_rules *rules,
                       token_request *tokens, openai_error *error)
{
    read_biases(body, rules, &tokens->sampling, error);
    read_allowed(body, &rules->allowed, error);
    read_bad_words(model->tokenizer, body, &rules->bad_words, error);
    tokens->rules.allowed = rules->allowed.ids;
    tokens->rules.allowed_count = rules->allowed.count;
    tokens->rules.bad_words = rules->bad_words.ids;
    tokens->rules.bad_count = rules->bad_words.count;
    tokens->rules.min_tokens = openai_field_integer(body, "min_tokens", 0, INT32_MAX, 0, error);
}

void openai_rules_free(openai_rules *rules)
{
    free(rules->biases);
    free(rules->allowed.ids);
    free(rules->bad_words.ids);
}

void openai_rules_check_ids(const token_request *tokens, uint32_t vocab_size, openai_error *error)
{
    const token_rules *rules = &tokens->rules;
    for (size_t i = 0; i < tokens->sampling.bias_count; i++)
        openai_check_id(tokens->sampling.biases[i].token, vocab_size, "logit_bias", error);
    for (size_t i = 0; i < rules->allowed_count; i++)
        openai_check_id(rules->allowed[i], vocab_size, "allowed_token_ids", error);
    for (size_t word = 0; word < rules->bad_count; word += 1 + rules->bad_words[word])
        for (size_t i = 1; i <= rules->bad_words[word]; i++)
            openai_check_id(rules->bad_words[word + i], vocab_size, "bad_words", error);
}
