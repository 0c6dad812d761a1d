/* From a checkpoint's files to a tokenizer. */
#include <malloc.h>

#include "base/mem.h"
#include "tokenizer/fields.h"
#include "tokenizer/special.h"

static status read_normalizer(tokenizer *t, const cJSON *normalizer)
{
    if (field_is_type(normalizer, "NFC")) {
        t->nfc = true;
    } else if (field_is_type(normalizer, "Sequence")) {
        const cJSON *steps = json_get(normalizer, "normalizers"), *step;
        cJSON_ArrayForEach (step, steps)
            TRY(read_normalizer(t, step));
    } else if (normalizer) {
        return field_refuse_type(normalizer, "normalizer", "NFC or no normalizer");
    }
    return STATUS_OK;
}

/* "truncation" and "padding" are left over from training, and transformers ignores them too. */
static status read_pipeline(tokenizer *t, const cJSON *root)
{
    const cJSON *model = json_get(root, "model"), *decoder = json_get(root, "decoder");
    if (json_get(model, "type") && !field_is_type(model, "BPE"))
        return field_refuse_type(model, "model", "the model BPE");
    TRY(read_normalizer(t, json_get(root, "normalizer")));
    TRY(split_load(&t->split, json_get(root, "pre_tokenizer")));
    if (decoder && !field_is_type(decoder, "ByteLevel"))
        return field_refuse_type(decoder, "decoder", "the decoder ByteLevel");
    TRY(vocabulary_load(&t->vocabulary, json_get(model, "vocab")));
    TRY(bpe_load(&t->bpe, model, &t->vocabulary));
    word_table_init(&t->words, &t->bpe);
    return STATUS_OK;
}

static status read_folder(tokenizer *t, const char *folder, special_files *files)
{
    status s = json_load(folder, "tokenizer.json", &files->tokenizer);
    if (s == STATUS_NOT_FOUND)
        return FAIL(s,
                    "%s has no tokenizer.json; copy it from the model's publisher, or write it "
                    "with transformers' save_pretrained",
                    folder);
    TRY(s);
    TRY(json_load_optional(folder, "tokenizer_config.json", &files->config));
    TRY(json_load_optional(folder, "special_tokens_map.json", &files->map));
    s = read_pipeline(t, files->tokenizer);
    if (s != STATUS_OK)
        return FAIL(s, "%s/tokenizer.json: %s", folder, status_message());
    s = special_load(t, files);
    return s == STATUS_OK ? s : FAIL(s, "%s/%s", folder, status_message());
}

status tokenizer_load(const char *folder, tokenizer **out)
{
    tokenizer *t = mem_alloc(1, sizeof *t);
    special_files files = {0};
    status s = read_folder(t, folder, &files);
    cJSON_Delete(files.tokenizer);
    cJSON_Delete(files.config);
    cJSON_Delete(files.map);
    malloc_trim(0); /* The tree is ten times the size of our tables, and malloc would keep it. */
    if (s == STATUS_OK)
        *out = t;
    else
        tokenizer_destroy(t);
    return s;
}

void tokenizer_destroy(tokenizer *t)
{
    if (!t)
        return;
    added_free(&t->raw_added);
    added_free(&t->normalized_added);
    split_free(&t->split);
    word_table_free(&t->words);
    bpe_free(&t->bpe);
    free(t->before.ids);
    free(t->after.ids);
    vocabulary_free(&t->vocabulary);
    free(t);
}
