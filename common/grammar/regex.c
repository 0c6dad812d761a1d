#include "grammar/regex.h"

#include <ctype.h>

#include "base/mem.h"
#include "base/utf8.h"
#include "grammar/charset.h"
#include "grammar/regex_class.h"

enum { MAX_DEPTH = 100, MAX_ANCHORED_COUNT = 64, MAX_COUNT = 1000000000 };

/* The texts that a part of a pattern matches, by the anchors that it passes on the way. */
enum { LOOSE, AT_START, AT_END, AT_BOTH, ANCHORING_COUNT };

typedef struct {
    grammar_node texts[ANCHORING_COUNT];
} piece;

static const piece EMPTY_PIECE = {{[LOOSE] = GRAMMAR_EMPTY}};

static piece either(grammar_builder *b, piece x, piece y)
{
    for (int i = 0; i < ANCHORING_COUNT; i++)
        x.texts[i] = grammar_either(b, x.texts[i], y.texts[i]);
    return x;
}

/* Only the empty text may come before a ^, or after a $. */
static piece then(grammar_builder *b, piece x, piece y)
{
    piece joined = {0};
    for (int i = 0; i < ANCHORING_COUNT; i++) {
        for (int j = 0; x.texts[i] && j < ANCHORING_COUNT; j++) {
            grammar_node left =
                j & AT_START ? grammar_both(b, x.texts[i], GRAMMAR_EMPTY) : x.texts[i];
            grammar_node right =
                i & AT_END ? grammar_both(b, y.texts[j], GRAMMAR_EMPTY) : y.texts[j];
            joined.texts[i | j] =
                grammar_either(b, joined.texts[i | j], grammar_then(b, left, right));
        }
    }
    return joined;
}

static status repeat(regex_reader *r, piece *x, uint32_t min, uint32_t max)
{
    grammar_builder *b = r->builder;
    if (!x->texts[AT_START] && !x->texts[AT_END] && !x->texts[AT_BOTH]) {
        x->texts[LOOSE] = grammar_repeat(b, x->texts[LOOSE], min, max);
        return STATUS_OK;
    }
    uint32_t count = max == GRAMMAR_UNBOUNDED ? min : max;
    if (count > MAX_ANCHORED_COUNT)
        return regex_refuse(r, "an anchor that is repeated over 64 times",
                            "move it out of the group");
    piece optional = either(b, *x, EMPTY_PIECE), all = EMPTY_PIECE;
    if (max == GRAMMAR_UNBOUNDED) { /* Only the first and the last round can need an anchor. */
        piece middle = {{[LOOSE] = grammar_repeat(b, x->texts[LOOSE], 0, max)}};
        all = then(b, optional, then(b, middle, optional));
    }
    while (count--)
        all = then(b, count < min ? *x : optional, all);
    *x = all;
    return STATUS_OK;
}

static grammar_node any_text(const regex_reader *r)
{
    charset all = {&(char_range){0, CHARSET_LAST}, 1, 1};
    return grammar_repeat(r->builder, charset_spell(r->builder, &all, r->use), 0,
                          GRAMMAR_UNBOUNDED);
}

/* The texts of a piece, with what may come before and after it where no anchor forbids that. */
static grammar_node surround(grammar_builder *b, grammar_node before, piece x, grammar_node after)
{
    grammar_node loose = grammar_either(b, grammar_then(b, x.texts[LOOSE], after), x.texts[AT_END]);
    grammar_node first =
        grammar_either(b, grammar_then(b, x.texts[AT_START], after), x.texts[AT_BOTH]);
    return grammar_either(b, grammar_then(b, before, loose), first);
}

static grammar_node margin(const regex_reader *r)
{
    return r->use == GRAMMAR_REGEX_JSON ? any_text(r) : GRAMMAR_EMPTY;
}

static bool take_count(regex_reader *r, uint32_t *count)
{
    const char *start = r->at;
    uint64_t value = 0;
    for (; r->at < r->end && isdigit((uint8_t)*r->at); r->at++)
        value = MIN(10 * value + (*r->at - '0'), MAX_COUNT); /* No reply is as long. */
    if (r->at > start)
        *count = (uint32_t)value;
    return r->at > start;
}

/* A brace that starts no count is an ordinary character. */
static bool take_quantifier(regex_reader *r, uint32_t *min, uint32_t *max)
{
    *min = regex_sees(r, "+");
    *max = regex_sees(r, "?") ? 1 : GRAMMAR_UNBOUNDED;
    if (regex_takes(r, "*") || regex_takes(r, "+") || regex_takes(r, "?"))
        return true;
    regex_reader ahead = *r;
    if (!regex_takes(&ahead, "{"))
        return false;
    bool counted = take_count(&ahead, min);
    if (regex_takes(&ahead, ","))
        counted |= take_count(&ahead, max);
    else
        *max = *min;
    if (!counted || !regex_takes(&ahead, "}"))
        return false;
    *r = ahead;
    return true;
}

static status read_alternatives(regex_reader *r, piece *out);

/* Reads on to the closing parenthesis, where the flags become those of `open` again. */
static status read_group_body(regex_reader *r, const regex_reader *open, piece *out)
{
    if (++r->depth > MAX_DEPTH)
        return regex_refuse(open, "groups nested over 100 deep", "flatten it");
    TRY(read_alternatives(r, out));
    if (!regex_takes(r, ")"))
        return regex_refuse(open, "a ( that is never closed", "add a ), or write \\(");
    r->depth--;
    r->flags = open->flags;
    return STATUS_OK;
}

static void take_flags(regex_reader *r)
{
    for (bool on = true;;) {
        if (regex_takes(r, "i"))
            r->flags.ignore_case = on;
        else if (regex_takes(r, "s"))
            r->flags.dot_matches_all = on;
        else if (on && regex_takes(r, "-"))
            on = false;
        else if (!regex_takes(r, "u"))
            return;
    }
}

static status read_group(regex_reader *r, piece *out)
{
    static const char *const refused[][3] = {
        {"(?=", "a look-ahead", "it is supported only right after the ^ that starts the pattern"},
        {"(?!", "a look-ahead", "it is supported only right after the ^ that starts the pattern"},
        {"(?<=", "a look-behind, which is not supported,", "spell out what comes before"},
        {"(?<!", "a look-behind, which is not supported,", "spell out what comes before"},
        {"(?P=", "a back-reference, which is not supported,", "spell out the alternatives"},
        {"(?>", "an atomic group, which is not supported,", "write (?:"},
    };
    regex_reader open = *r;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (regex_sees(r, refused[i][0]))
            return regex_refuse(r, refused[i][1], refused[i][2]);

    if (regex_takes(r, "(?<") || regex_takes(r, "(?P<")) {
        while (r->at < r->end && (isalnum((uint8_t)*r->at) || *r->at == '_' || *r->at & 0x80))
            r->at++;
        if (!regex_takes(r, ">"))
            return regex_refuse(r, "a malformed group name", "write (?<name>...)");
    } else if (regex_takes(r, "(?")) {
        take_flags(r);
        *out = EMPTY_PIECE;
        if (regex_takes(r, ")"))
            return STATUS_OK;
        if (!regex_takes(r, ":"))
            return regex_refuse(r, "a flag or a kind of group that is not supported",
                                "the flags are i, s and u");
    } else {
        r->at++;
    }
    return read_group_body(r, &open, out);
}

static status read_atom(regex_reader *r, piece *out)
{
    regex_reader ahead = *r;
    *out = (piece){0};
    if (grammar_builder_is_spoiled(r->builder))
        return FAIL(STATUS_INVALID, "the output's format is too large: use shorter patterns");
    if (take_quantifier(&ahead, &(uint32_t){0}, &(uint32_t){0}))
        return regex_refuse(r, "a quantifier with nothing to repeat", "put a backslash before it");
    if (regex_sees(r, "("))
        return read_group(r, out);
    if (regex_takes(r, "^") || regex_takes(r, "\\A"))
        out->texts[AT_START] = GRAMMAR_EMPTY;
    else if (regex_takes(r, "$") || regex_takes(r, "\\z") || regex_takes(r, "\\Z"))
        out->texts[AT_END] = GRAMMAR_EMPTY;
    else
        return regex_read_class(r, &out->texts[LOOSE]);
    return STATUS_OK;
}

static status read_repeated(regex_reader *r, piece *out)
{
    uint32_t min, max;
    TRY(read_atom(r, out));
    regex_reader quantifier = *r;
    if (!take_quantifier(r, &min, &max))
        return STATUS_OK;
    if (min > max)
        return regex_refuse(&quantifier, "a count whose least is above its most", "swap them");
    if (regex_sees(r, "+"))
        return regex_refuse(r, "a possessive quantifier, which is not supported,", "drop the +");
    regex_takes(r, "?"); /* A lazy one matches the same texts. */
    return repeat(&quantifier, out, min, max);
}

static status read_sequence(regex_reader *r, piece *out)
{
    *out = EMPTY_PIECE;
    while (r->at < r->end && *r->at != '|' && *r->at != ')') {
        piece next;
        TRY(read_repeated(r, &next));
        *out = then(r->builder, *out, next);
    }
    return STATUS_OK;
}

/* Look-aheads at the very start are conditions on the whole text. zod writes them for an e-mail
 * address, and pydantic for a decimal number. */
static status read_conditional_sequence(regex_reader *r, piece *out)
{
    grammar_builder *b = r->builder;
    grammar_node any = any_text(r), wanted = any, unwanted = GRAMMAR_NOTHING;
    for (regex_reader open = *r; regex_takes(r, "(?=") || regex_takes(r, "(?!"); open = *r) {
        TRY(read_group_body(r, &open, out));
        grammar_node ahead = surround(b, GRAMMAR_EMPTY, *out, any);
        if (regex_sees(&open, "(?!"))
            unwanted = grammar_either(b, unwanted, ahead);
        else
            wanted = wanted == any ? ahead : grammar_both(b, wanted, ahead);
    }
    TRY(read_sequence(r, out));
    grammar_node texts = surround(b, GRAMMAR_EMPTY, *out, margin(r));
    if (wanted != any)
        texts = grammar_both(b, texts, wanted);
    *out = (piece){{[AT_BOTH] = grammar_except(b, texts, unwanted)}};
    return STATUS_OK;
}

static status read_alternatives(regex_reader *r, piece *out)
{
    *out = (piece){0};
    do {
        piece next;
        bool conditional = r->depth == 0 && (regex_sees(r, "^(?=") || regex_sees(r, "^(?!"));
        r->at += conditional;
        TRY(conditional ? read_conditional_sequence(r, &next) : read_sequence(r, &next));
        *out = either(r->builder, *out, next);
    } while (regex_takes(r, "|"));
    return STATUS_OK;
}

status grammar_regex(grammar_builder *b, const char *pattern, size_t size, grammar_regex_use use,
                     grammar_node *out)
{
    pattern = size ? pattern : "";
    regex_reader r = {b, use, pattern, pattern, .end = pattern + size};
    grammar_builder_spend(b, size);
    for (size_t length; r.at < r.end; r.at += length)
        if (!utf8_measure(r.at, r.end - r.at, &length))
            return regex_refuse(&r, "bytes that are not UTF-8", "write \\xHH for a character");
    r.at = pattern;

    piece whole;
    TRY(read_alternatives(&r, &whole));
    if (r.at < r.end)
        return regex_refuse(&r, "a ) that closes nothing", "write \\)");
    grammar_node around = margin(&r);
    *out = surround(b, around, whole, around);
    return STATUS_OK;
}
