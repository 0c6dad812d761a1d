#include "tests/support/grammar_rig.h"

#include <string.h>

#include "grammar/edges.h"
#include "grammar/program.h"
#include "tests/support/dice.h"
#include "tests/support/scratch.h"

static void make_word(dice *d, buffer *word)
{
    static const char *const starts[] = {"", "", "", " ", " ", "_", ".", "\""};
    static const char *const alphabets[][8] = {
        {"a", "a", "b", "b", "c", "k", "x", "z"},
        {"a", "b", "c", "A", "B", "K", "Z", "z"},
        {"é", "É", "ж", "中", "文", "😀", "\ud7ff", "\uffff"},
        {"a", "b", "0", "7", " ", "-", "@", "é"},
        {"a", "\"", "\\", "n", "\n", "\u2028", "\u00a0", "\xff"},
        {"\"", "\"", ",", ":", "[", "]", "1", "}"},
    };
    const char *const *alphabet = alphabets[dice_below(d, COUNT_OF(alphabets))];
    buffer_truncate(word, 0);
    buffer_puts(word, starts[dice_below(d, COUNT_OF(starts))]);
    for (uint32_t left = dice_between(d, 1, dice_one_in(d, 8) ? 40 : 4); left; left--)
        buffer_puts(word, alphabet[dice_below(d, COUNT_OF(*alphabets))]);
    if (dice_one_in(d, 4))
        buffer_truncate(word, word->size - 1);
}

/* In byte-level BPE a visible byte stands for itself, and the rest move up past U+00FF. */
static bool add_token(buffer *json, const char *bytes, size_t size, uint32_t id)
{
    buffer key = {0};
    buffer_puts(&key, " \"");
    for (size_t i = 0; i < size; i++) {
        unsigned c = (uint8_t)bytes[i];
        c += c <= 0x20 ? 256 : c == 0xad ? 150 : c >= 0x7f && c <= 0xa0 ? 162 : 0;
        buffer_printf(&key, "\\u%04x", c);
    }
    buffer_puts(&key, "\":");
    bool is_new = size && !strstr(json->data, key.data);
    if (is_new)
        buffer_printf(json, "%s%s%u", id ? "," : "", key.data, id);
    buffer_free(&key);
    return is_new;
}

const tokenizer *rig_tokenizer(void)
{
    static tokenizer *t;
    if (t)
        return t;
    buffer json = {0}, word = {0};
    buffer_printf(&json,
                  "{\"added_tokens\": [{\"id\": %d, \"content\": \" a\", \"special\": false}, "
                  "{\"id\": %d, \"content\": \"end\", \"special\": true}], "
                  "\"decoder\": {\"type\": \"ByteLevel\"}, "
                  "\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false}, "
                  "\"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {",
                  RIG_TWIN, RIG_SPECIAL);
    uint32_t id = 0;
    for (; id < 256; id++)
        add_token(&json, &(char){(char)id}, 1, id);
    id += add_token(&json, " a", 2, id);
    dice d = {7};
    for (int tries = 0; id < RIG_TWIN && tries < 100000; tries++) {
        make_word(&d, &word);
        id += add_token(&json, word.data, word.size, id);
    }
    buffer_puts(&json, "}}}");

    void *folder;
    if (scratch_create(&folder) != 0)
        abort();
    scratch_write(folder, "tokenizer.json", json.data, json.size);
    if (tokenizer_load(folder, &t) != STATUS_OK)
        abort();
    scratch_remove(&folder);
    buffer_free(&json);
    buffer_free(&word);
    return t;
}

const grammar_vocabulary *rig_vocabulary(void)
{
    static grammar_vocabulary *v;
    if (!v)
        v = grammar_vocabulary_create(rig_tokenizer(), RIG_VOCAB_SIZE);
    return v;
}

static grammar_node follow(term_store *s, grammar_node state, uint32_t token)
{
    size_t size;
    const char *bytes = tokenizer_bytes(rig_tokenizer(), token, &size);
    for (size_t i = 0; i < size && state; i++) {
        uint32_t row = edges_row(s, state);
        state = edges_follow(&s->edges[row], bytes[i]);
    }
    return size && token != RIG_SPECIAL ? state : GRAMMAR_NOTHING;
}

static const char *wander(grammar_matcher *m, term_store *s, grammar_node state, dice d,
                          uint32_t token_count, buffer *text)
{
    for (; token_count; token_count--) {
        uint32_t mask[RIG_MASK_WORDS], fitting_count = 0, drawn = 0;
        memset(mask, 0x55, sizeof mask);
        if (grammar_matcher_fill_mask(m, mask) != STATUS_OK)
            return status_message();
        for (uint32_t token = 0; token < 32 * RIG_MASK_WORDS; token++) {
            bool fits = follow(s, state, token);
            if (terms_status(s) != STATUS_OK)
                return status_message();
            if (fits != (mask[token / 32] >> token % 32 & 1))
                return fits ? "a mask lacks a token" : "a mask has a token too many";
            if (fits && dice_one_in(&d, ++fitting_count))
                drawn = token;
        }
        if (!fitting_count)
            return grammar_matcher_is_complete(m) ? NULL : "a mask has led into a dead end";
        if (grammar_matcher_take_token(m, drawn) != STATUS_OK)
            return status_message();
        state = follow(s, state, drawn);
        size_t size;
        const char *bytes = tokenizer_bytes(rig_tokenizer(), drawn, &size);
        buffer_append(text, bytes, size);
    }
    return NULL;
}

const char *rig_wander(const void *program, size_t size, uint64_t seed, uint32_t token_count,
                       buffer *text, bool *complete)
{
    grammar_matcher *m;
    if (grammar_matcher_create(rig_vocabulary(), program, size, &m) != STATUS_OK)
        return status_message();
    term_store store;
    grammar_node root;
    terms_init(&store);
    if (program_load(&store, program, size, &root) != STATUS_OK)
        abort();
    const char *fault = wander(m, &store, root, (dice){seed}, token_count, text);
    *complete = grammar_matcher_is_complete(m);
    terms_free(&store);
    grammar_matcher_destroy(m);
    return fault;
}
