#include "bench/serve/words.h"

#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "hub/hub.h"

enum { ENOUGH_WORDS = 16 }; /* Two pages of 16 tokens are then alike once in 2^64. */

static const char PLAIN[] =
    " the of and to in is that for it as was with be by on not he this are or his from at which"
    " but have an had they you were their one all we can her has there been if more when will"
    " would who so no she other its may these what them than some him time into only do could new"
    " about two first then any like my now over such our man me even most made after also did many"
    " before must through back years where much your way well down should because each just those";

static void add(load_words *w, const char *text, size_t size, uint32_t id)
{
    load_word *word = &w->words[w->count++];
    memcpy(word->text, text, size);
    word->text_size = size;
    word->id_size = snprintf(word->id, sizeof word->id, "%u,", id);
}

/* False unless the text encodes as exactly so many tokens, of which this is the first. */
static bool encodes_as(const tokenizer *t, const char *text, size_t size, size_t count, uint32_t id)
{
    token_list list = {0};
    bool same = tokenizer_encode(t, text, size, false, &list) == STATUS_OK && list.count == count &&
                list.ids[0] == id;
    free(list.ids);
    return same;
}

static bool all_within(const char *text, size_t size, char first, char last)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] < first || text[i] > last)
            return false;
    return true;
}

/* A blank and small letters, which a tokenizer that splits before blanks never joins. */
static bool is_word(const load_words *w, const char *text, size_t size, uint32_t id)
{
    if (size < 2 || size > sizeof w->words->text || *text != ' ' ||
        !all_within(text + 1, size - 1, 'a', 'z'))
        return false;
    char twice[2 * sizeof w->words->text];
    memcpy(mempcpy(twice, text, size), text, size);
    return encodes_as(w->tokenizer, twice, 2 * size, 2, id);
}

/* For a toy vocabulary: a capital that merges with none of those chosen so far, on either side. */
static bool is_lone_letter(const load_words *w, const char *text, size_t size, uint32_t id)
{
    if (size != 1 || !all_within(text, 1, 'A', 'Z'))
        return false;
    for (uint32_t i = 0; i <= w->count; i++) {
        const char *other = i < w->count ? w->words[i].text : text;
        if (!encodes_as(w->tokenizer, (char[]){*text, *other, *text}, 3, 3, id))
            return false;
    }
    return true;
}

static bool collect(load_words *w, bool fits(const load_words *, const char *, size_t, uint32_t))
{
    w->count = 0;
    for (uint32_t id = 0; id < tokenizer_size(w->tokenizer); id++) {
        size_t size;
        const char *text = tokenizer_bytes(w->tokenizer, id, &size);
        if (!tokenizer_is_special(w->tokenizer, id) && fits(w, text, size, id))
            add(w, text, size, id);
    }
    return w->count >= ENOUGH_WORDS;
}

static status choose_words(load_words *w)
{
    w->words = mem_alloc(tokenizer_size(w->tokenizer), sizeof *w->words);
    if (!collect(w, is_word) && !collect(w, is_lone_letter))
        return FAIL(STATUS_UNSUPPORTED, "its vocabulary has too few English words or letters");
    token_list wrapped = {0};
    TRY(tokenizer_encode(w->tokenizer, w->words->text, w->words->text_size, true, &wrapped));
    w->added_count = wrapped.count - 1;
    free(wrapped.ids);
    return STATUS_OK;
}

status load_tokenizer_of_model(const char *model, tokenizer **out)
{
    char *folder;
    TRY(hub_find(model, NULL, HUB_METADATA, &folder));
    status result = tokenizer_load(folder, out);
    free(folder);
    return result;
}

status load_words_of_model(const char *model, load_words *out)
{
    load_words w = {0};
    TRY(load_tokenizer_of_model(model, &w.tokenizer));
    status result = choose_words(&w);
    if (result == STATUS_OK)
        *out = w;
    else
        load_words_free(&w);
    return result;
}

load_words load_words_plain(void)
{
    load_words w = {.words = mem_alloc(sizeof PLAIN / 2, sizeof *w.words)};
    for (const char *word = PLAIN, *end; *word; word = end) {
        end = strchrnul(word + 1, ' ');
        add(&w, word, end - word, 0);
    }
    return w;
}

void load_words_free(load_words *words)
{
    if (words->tokenizer)
        tokenizer_destroy(words->tokenizer);
    free(words->words);
}
