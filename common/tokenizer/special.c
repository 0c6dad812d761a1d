#include "tokenizer/special.h"

#include "base/log.h"
#include "base/mem.h"
#include "tokenizer/fields.h"
#include "tokenizer/nfc.h"

static const char *const ROLE_NAMES[ROLE_COUNT] = {"bos_token", "eos_token", "pad_token",
                                                   "unk_token"};

/* A token's entry is an object with its content and flags, or only the content. */
typedef struct {
    tokenizer *tokenizer;
    const cJSON **entries; /* By id: the one that has the last word on an added token. */
    buffer text;           /* The content of the entry at hand. */
} special_loader;

static status read_content(special_loader *l, const cJSON *entry)
{
    buffer_truncate(&l->text, 0);
    json_append_bytes(&l->text,
                      cJSON_IsString(entry) ? entry->valuestring : json_get_text(entry, "content"));
    if (l->text.size == 0 || l->text.size > ADDED_MAX_BYTES)
        return FAIL(STATUS_INVALID, "the content \"%.80s\" has %zu bytes; it may have 1 to %d",
                    buffer_text(&l->text), l->text.size, ADDED_MAX_BYTES);
    return STATUS_OK;
}

/* A token that is new takes the next id, whichever one its entry claims. */
static status find_or_add(special_loader *l, const cJSON *entry, uint32_t *id)
{
    vocabulary *v = &l->tokenizer->vocabulary;
    TRY(read_content(l, entry));
    *id = vocabulary_find_name(v, l->text.data, l->text.size);
    if (*id != TOKENIZER_NONE)
        return STATUS_OK;
    *id = vocabulary_add(v, l->text.data, l->text.size);
    l->entries = mem_resize(l->entries, v->capacity, sizeof *l->entries);
    l->entries[*id] = NULL;
    return STATUS_OK;
}

typedef struct {
    const cJSON *entry;
    int64_t claimed_id;
} listed_token;

static int compare_claims(const void *a, const void *b)
{
    int64_t x = ((const listed_token *)a)->claimed_id, y = ((const listed_token *)b)->claimed_id;
    return (x > y) - (x < y);
}

static status add_listed(special_loader *l, listed_token listed)
{
    uint32_t id;
    TRY(find_or_add(l, listed.entry, &id));
    if (id != listed.claimed_id)
        log_warning(
            "the added token \"%s\" has id %u, as in transformers, though its entry says %jd",
            l->text.data, id, (intmax_t)listed.claimed_id);
    l->entries[id] = listed.entry;
    l->tokenizer->vocabulary.tokens[id].special = field_flag(listed.entry, "special", false);
    return STATUS_OK;
}

/* Adds an array of entries that have ids, or an object of entries by id, in the order of the ids.
 */
static status add_list(special_loader *l, const cJSON *list)
{
    listed_token *listed = mem_alloc(cJSON_GetArraySize(list) + 1, sizeof *listed);
    size_t count = 0;
    const cJSON *entry;
    cJSON_ArrayForEach (entry, list) {
        int64_t id;
        if (!json_to_int64(json_get(entry, "id"), &id))
            id = entry->string ? strtoll(entry->string, NULL, 10) : -1;
        listed[count++] = (listed_token){entry, id};
    }
    qsort(listed, count, sizeof *listed, compare_claims);
    status s = STATUS_OK;
    for (size_t i = 0; i < count && s == STATUS_OK; i++)
        s = add_listed(l, listed[i]);
    free(listed);
    return s;
}

/* A token that the settings name is special, unless one of the lists has described it. */
static status add_named(special_loader *l, const cJSON *entry, uint32_t *id)
{
    TRY(find_or_add(l, entry, id));
    if (!l->entries[*id]) {
        l->entries[*id] = entry;
        l->tokenizer->vocabulary.tokens[*id].special = true;
    }
    return STATUS_OK;
}

/* special_tokens_map.json is the older file. It prevails only beside a config of its own age. */
static const cJSON *find_setting(const special_files *files, const char *key, const char **file)
{
    const cJSON *in_config = json_get(files->config, key), *in_map = json_get(files->map, key);
    bool use_map = in_map && !json_get(files->config, "added_tokens_decoder");
    *file = use_map ? "special_tokens_map.json" : "tokenizer_config.json";
    return use_map ? in_map : in_config;
}

static status add_settings(special_loader *l, const special_files *files)
{
    /* transformers numbers new tokens in this order. */
    static const tokenizer_role_index order[] = {ROLE_BOS, ROLE_EOS, ROLE_UNK, ROLE_PAD};
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens"};
    const char *file;
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        const cJSON *entry = find_setting(files, ROLE_NAMES[order[i]], &file);
        uint32_t *id = &l->tokenizer->roles[order[i]];
        *id = TOKENIZER_NONE;
        bool blank = !entry || (cJSON_IsString(entry) && !*entry->valuestring);
        if (!blank && add_named(l, entry, id) != STATUS_OK)
            return FAIL(STATUS_INVALID, "%s: %s: %s", file, ROLE_NAMES[order[i]], status_message());
    }
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const cJSON *list = find_setting(files, lists[i], &file), *entry;
        cJSON_ArrayForEach (entry, list)
            if (add_named(l, entry, &(uint32_t){0}) != STATUS_OK)
                return FAIL(STATUS_INVALID, "%s: %s: %s", file, lists[i], status_message());
    }
    return STATUS_OK;
}

static status make_findable(special_loader *l, uint32_t id)
{
    tokenizer *t = l->tokenizer;
    const cJSON *entry = l->entries[id];
    added_token token = {id, field_flag(entry, "single_word", false),
                         field_flag(entry, "lstrip", false), field_flag(entry, "rstrip", false)};
    bool normalized = field_flag(entry, "normalized", !tokenizer_is_special(t, id));
    TRY(read_content(l, entry));
    if (normalized && t->nfc) {
        buffer raw = l->text;
        l->text = (buffer){0};
        status s = nfc_append(&l->text, raw.data, raw.size);
        buffer_free(&raw);
        TRY(s);
    }
    added_insert(normalized ? &t->normalized_added : &t->raw_added, l->text.data, l->text.size,
                 token);
    return STATUS_OK;
}

static status add_tokens(special_loader *l, const special_files *files)
{
    if (add_list(l, json_get(files->tokenizer, "added_tokens")) != STATUS_OK)
        return FAIL(STATUS_INVALID, "tokenizer.json: added_tokens: %s", status_message());
    if (add_list(l, json_get(files->config, "added_tokens_decoder")) != STATUS_OK)
        return FAIL(STATUS_INVALID, "tokenizer_config.json: added_tokens_decoder: %s",
                    status_message());
    TRY(add_settings(l, files));
    for (uint32_t id = 0; id < tokenizer_size(l->tokenizer); id++)
        if (l->entries[id])
            TRY(make_findable(l, id));
    return STATUS_OK;
}

static status read_template(tokenizer *t, const cJSON *processor)
{
    if (t->before.count || t->after.count)
        return FAIL(STATUS_UNSUPPORTED, "a second TemplateProcessing is not supported");
    const cJSON *pieces = json_get(processor, "single"), *piece;
    unsigned text_count = 0;
    cJSON_ArrayForEach (piece, pieces) {
        if (json_get(piece, "Sequence")) {
            text_count++;
            continue;
        }
        const char *name = json_get_text(json_get(piece, "SpecialToken"), "id");
        const cJSON *ids = json_get(json_get(json_get(processor, "special_tokens"), name), "ids");
        if (!ids)
            return FAIL(STATUS_INVALID, "the post_processor gives no ids for \"%.80s\"", name);
        const cJSON *number;
        cJSON_ArrayForEach (number, ids) {
            int64_t id;
            if (!json_to_int64(number, &id) || id < 0 || id >= tokenizer_size(t))
                return FAIL(STATUS_INVALID, "the post_processor's id for \"%.80s\" is no token",
                            name);
            token_list_append(text_count ? &t->after : &t->before, id);
        }
    }
    if (text_count != 1)
        return FAIL(STATUS_INVALID, "the post_processor's template must hold the text once");
    return STATUS_OK;
}

static status read_post_processor(tokenizer *t, const cJSON *processor)
{
    if (!processor || field_is_type(processor, "ByteLevel")) /* It only adjusts offsets. */
        return STATUS_OK;
    if (field_is_type(processor, "TemplateProcessing"))
        return read_template(t, processor);
    if (!field_is_type(processor, "Sequence"))
        return field_refuse_type(processor, "post_processor", "ByteLevel and TemplateProcessing");
    const cJSON *steps = json_get(processor, "processors"), *step;
    cJSON_ArrayForEach (step, steps)
        TRY(read_post_processor(t, step));
    return STATUS_OK;
}

/* DeepSeek asks for its BOS only here. Others ask in the post-processor too, and get it once. */
static status obey_add_token(const cJSON *config, const char *key, uint32_t id, token_list *side)
{
    const cJSON *wanted = json_get(config, key);
    if (wanted && !cJSON_IsBool(wanted))
        return FAIL(STATUS_INVALID, "tokenizer_config.json: %s must be true or false, unquoted",
                    key);
    if (cJSON_IsTrue(wanted) && id != TOKENIZER_NONE && side->count == 0)
        token_list_append(side, id);
    return STATUS_OK;
}

status special_load(tokenizer *t, const special_files *files)
{
    special_loader l = {.tokenizer = t};
    l.entries = mem_alloc(t->vocabulary.capacity, sizeof *l.entries);
    status s = add_tokens(&l, files);
    free(l.entries);
    buffer_free(&l.text);
    TRY(s);

    s = read_post_processor(t, json_get(files->tokenizer, "post_processor"));
    if (s != STATUS_OK)
        return FAIL(s, "tokenizer.json: %s", status_message());
    TRY(obey_add_token(files->config, "add_bos_token", t->roles[ROLE_BOS], &t->before));
    return obey_add_token(files->config, "add_eos_token", t->roles[ROLE_EOS], &t->after);
}

uint32_t tokenizer_role(const tokenizer *t, const char *role)
{
    for (size_t i = 0; i < ROLE_COUNT; i++)
        if (strcmp(role, ROLE_NAMES[i]) == 0)
            return t->roles[i];
    return TOKENIZER_NONE;
}
