#include "tokenizer/split.h"

#include "base/utf8.h"
#include "tokenizer/fields.h"

typedef struct {
    const split_chain *chain;
    pcre2_match_data *match;
    split_callback *on_words;
    void *context;
} split_run;

static status fail_in_pcre2(status code, const char *what, int error)
{
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(error, reason, sizeof reason);
    return FAIL(code, "%s: %s", what, (const char *)reason);
}

static status add_compiled(split_chain *chain, const char *pattern, uint32_t options)
{
    if (chain->count == SPLIT_MAX_PATTERNS)
        return FAIL(STATUS_UNSUPPORTED, "the pre_tokenizer has more than %d steps",
                    SPLIT_MAX_PATTERNS);
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     options | PCRE2_UTF, &error, &offset, NULL);
    if (!code)
        return fail_in_pcre2(STATUS_UNSUPPORTED, "cannot compile a Split pattern", error);
    /* Where the host forbids generated code this fails, and PCRE2 interprets the pattern. */
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    chain->patterns[chain->count++] = code;
    return STATUS_OK;
}

/* Patterns are written for Oniguruma. There, ^ and $ match at each line and \s leaves out U+180E;
 * && and \h mean things that PCRE2 would silently read otherwise. */
static status add_regex(split_chain *chain, const char *regex)
{
    buffer pattern = {0};
    status s = STATUS_OK;
    for (const char *c = regex; *c && s == STATUS_OK; c++) {
        bool escape = c[0] == '\\' && c[1];
        if (strncmp(c, "&&", 2) == 0 || (escape && strchr("hH", c[1])))
            s = FAIL(STATUS_UNSUPPORTED, "%.2s in a Split pattern is not supported", c);
        else if (escape && strchr("sS", c[1]))
            buffer_puts(&pattern, c[1] == 's' ? "\\p{White_Space}" : "\\P{White_Space}");
        else
            buffer_append(&pattern, c, 1 + escape);
        c += escape;
    }
    if (s == STATUS_OK)
        s = add_compiled(chain, buffer_text(&pattern),
                         PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
    if (s == STATUS_OK)
        chain->kinds[chain->count - 1] = scan_recognize(regex);
    buffer_free(&pattern);
    return s;
}

static status add_split(split_chain *chain, const cJSON *step)
{
    const char *behavior = json_get_text(step, "behavior");
    if (strcmp(behavior, "Isolated") != 0)
        return FAIL(STATUS_UNSUPPORTED,
                    "the Split behavior \"%.80s\" is not supported, only Isolated", behavior);
    const cJSON *pattern = json_get(step, "pattern");
    if (*json_get_text(pattern, "Regex"))
        return add_regex(chain, json_get_text(pattern, "Regex"));
    if (*json_get_text(pattern, "String"))
        return add_compiled(chain, json_get_text(pattern, "String"), PCRE2_LITERAL);
    return FAIL(STATUS_INVALID, "a Split step has no pattern");
}

static status add_step(split_chain *chain, const cJSON *step)
{
    if (chain->byte_level)
        return FAIL(STATUS_UNSUPPORTED, "the pre_tokenizer \"%.80s\" may not follow ByteLevel",
                    json_get_text(step, "type"));
    if (field_is_type(step, "Sequence")) {
        const cJSON *steps = json_get(step, "pretokenizers"), *inner;
        cJSON_ArrayForEach (inner, steps)
            TRY(add_step(chain, inner));
        return STATUS_OK;
    }
    if (field_is_type(step, "Split"))
        return add_split(chain, step);
    if (field_is_type(step, "Digits"))
        return add_regex(chain,
                         field_flag(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+");
    if (!field_is_type(step, "ByteLevel"))
        return field_refuse_type(step, "pre_tokenizer", "Split, Digits and ByteLevel");
    if (field_flag(step, "add_prefix_space", false))
        return FAIL(STATUS_UNSUPPORTED, "add_prefix_space in the pre_tokenizer is not supported");
    chain->byte_level = true;
    return field_flag(step, "use_regex", true) ? add_regex(chain, SCAN_PATTERNS[SCAN_GPT2])
                                               : STATUS_OK;
}

status split_load(split_chain *chain, const cJSON *pre_tokenizer)
{
    if (pre_tokenizer)
        TRY(add_step(chain, pre_tokenizer));
    if (!chain->byte_level)
        return FAIL(STATUS_UNSUPPORTED, "the pre_tokenizer has no ByteLevel step; baton reads "
                                        "byte-level BPE tokenizers");
    return STATUS_OK;
}

void split_free(split_chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        pcre2_code_free(chain->patterns[i]);
}

static size_t next_character(const char *text, size_t size, size_t at)
{
    do
        at++;
    while (at < size && utf8_continues(text[at]));
    return at;
}

static status split_piece(const split_run *run, size_t level, const char *text, size_t size);

/* Moves *done past as many pieces as can be found without PCRE2. */
static status split_by_scan(const split_run *run, size_t level, const char *text, size_t size,
                            size_t *done)
{
    for (size_t count = SCAN_MAX_PIECES; count == SCAN_MAX_PIECES;) {
        uint32_t ends[SCAN_MAX_PIECES];
        const char *rest = text + *done;
        count = scan_pieces(run->chain->kinds[level], rest, size - *done, ends);
        if (count == 0)
            break;
        if (level + 1 == run->chain->count)
            run->on_words(run->context, rest, ends, count);
        else
            for (size_t i = 0, start = 0; i < count; start = ends[i++])
                TRY(split_piece(run, level + 1, rest + start, ends[i] - start));
        *done += ends[count - 1];
    }
    return STATUS_OK;
}

static status split_piece(const split_run *run, size_t level, const char *text, size_t size)
{
    if (size == 0)
        return STATUS_OK;
    if (level == run->chain->count) {
        run->on_words(run->context, text, &(uint32_t){size}, 1);
        return STATUS_OK;
    }
    size_t done = 0;
    for (size_t from = 0; from < size;) {
        /* No pattern that the scanner knows has empty matches, so `from` is `done` here. */
        if (run->chain->kinds[level] != SCAN_NONE) {
            TRY(split_by_scan(run, level, text, size, &done));
            if ((from = done) == size)
                break;
        }
        /* Without NO_UTF_CHECK, each call would validate the rest of the text again. */
        int result = pcre2_match(run->chain->patterns[level], (PCRE2_SPTR)text, size, from,
                                 PCRE2_NO_UTF_CHECK, run->match, NULL);
        if (result == PCRE2_ERROR_NOMATCH)
            break;
        if (result < 0)
            return fail_in_pcre2(STATUS_INVALID, "the text cannot be cut into words", result);
        const PCRE2_SIZE *found = pcre2_get_ovector_pointer(run->match);
        size_t start = found[0], end = found[1];
        TRY(split_piece(run, level + 1, text + done, start - done));
        TRY(split_piece(run, level + 1, text + start, end - start));
        done = end;
        from = end > start ? end : next_character(text, size, end);
    }
    return split_piece(run, level + 1, text + done, size - done);
}

status split_text(const split_chain *chain, const char *text, size_t size, split_callback *on_words,
                  void *context)
{
    split_run run = {chain, pcre2_match_data_create(1, NULL), on_words, context};
    if (!run.match)
        return FAIL(STATUS_SYSTEM, "out of memory");
    status s = split_piece(&run, 0, text, size);
    pcre2_match_data_free(run.match);
    return s;
}
