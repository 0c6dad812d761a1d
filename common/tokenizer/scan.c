#include "tokenizer/scan.h"

#include <endian.h>
#include <stdbool.h>
#include <string.h>

#define QWEN_WITH(digits)                                                                          \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                           \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

const char *const SCAN_PATTERNS[SCAN_KIND_COUNT] = {
    [SCAN_GPT2] =
        "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+",
    [SCAN_QWEN] = QWEN_WITH("\\p{N}"),
    [SCAN_LLAMA] = QWEN_WITH("\\p{N}{1,3}"),
    [SCAN_DEEPSEEK] = ("[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|"
                       "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|"
                       "\\s*[\r\n]+|\\s+(?!\\S)|\\s+"),
    [SCAN_DIGIT] = "\\p{N}",
    [SCAN_THREE_DIGITS] = "\\p{N}{1,3}",
    [SCAN_CJK] = "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+",
};

/* Each byte has one class. WIDE is a part of a character outside ASCII. */
enum { LETTER = 1, DIGIT = 2, BLANK = 4, NEWLINE = 8, SIGN = 16, CONTROL = 32, WIDE = 64 };

#define WITHIN(c, first, last) ((c) >= (first) && (c) <= (last))
#define CLASS(c)                                                                                   \
    ((c) >= 0x80                           ? WIDE                                                  \
     : WITHIN((c) | 0x20, 'a', 'z')        ? LETTER                                                \
     : WITHIN(c, '0', '9')                 ? DIGIT                                                 \
     : WITHIN(c, '!', '~')                 ? SIGN                                                  \
     : (c) == '\r' || (c) == '\n'          ? NEWLINE                                               \
     : (c) == ' ' || WITHIN(c, '\t', '\f') ? BLANK                                                 \
                                           : CONTROL)
#define CLASS_4(c) CLASS(c), CLASS((c) + 1), CLASS((c) + 2), CLASS((c) + 3)
#define CLASS_16(c) CLASS_4(c), CLASS_4((c) + 4), CLASS_4((c) + 8), CLASS_4((c) + 12)
#define CLASS_64(c) CLASS_16(c), CLASS_16((c) + 16), CLASS_16((c) + 32), CLASS_16((c) + 48)

static const uint8_t CLASSES[256] = {CLASS_64(0), CLASS_64(64), CLASS_64(128), CLASS_64(192)};

#define EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))

static inline unsigned class_at(const char *at, const char *end)
{
    return at < end ? CLASSES[(uint8_t)*at] : 0;
}

static inline uint64_t eight_bytes(const char *at)
{
    uint64_t bytes;
    memcpy(&bytes, at, sizeof bytes);
    return le64toh(bytes);
}

/* The top bit of each byte whose other seven lie in a range. */
static inline uint64_t mark_within(uint64_t bytes, unsigned first, unsigned last)
{
    bytes &= EACH_BYTE(0x7F);
    return (bytes + EACH_BYTE(0x80 - first)) & ~(bytes + EACH_BYTE(0x7F - last)) & EACH_BYTE(0x80);
}

/* From here on, a function returns the end of what it reads, or NULL if it cannot tell. */

static inline const char *run_of(unsigned classes, const char *at, const char *end)
{
    while (class_at(at, end) & classes)
        at++;
    return class_at(at, end) == WIDE ? NULL : at;
}

/* Eight at a time, as a branch on each letter is mispredicted once a word. */
static inline const char *letters(const char *at, const char *end)
{
    for (; end - at >= 8; at += 8) {
        uint64_t bytes = eight_bytes(at);
        uint64_t others =
            (bytes | ~mark_within(bytes | EACH_BYTE(0x20), 'a', 'z')) & EACH_BYTE(0x80);
        if (others) {
            at += __builtin_ctzll(others) / 8;
            return *at & 0x80 ? NULL : at;
        }
    }
    return run_of(LETTER, at, end);
}

static inline const char *digits(ptrdiff_t most, const char *at, const char *end)
{
    return run_of(DIGIT, at, end - at > most ? at + most : end);
}

/* [classes]+[\r\n]* */
static inline const char *signs(unsigned classes, const char *at, const char *end)
{
    at = run_of(classes, at, end);
    while (at && class_at(at, end) == NEWLINE)
        at++;
    return at;
}

/* \s+(?!\S)|\s+, and before those \s*[\r\n]+ if by_line. */
static inline const char *spaces(bool by_line, const char *start, const char *end)
{
    const char *at = start, *line = NULL;
    for (unsigned class; (class = class_at(at, end)) & (BLANK | NEWLINE); at++)
        line = class == NEWLINE ? at + 1 : line;
    if (class_at(at, end) == WIDE)
        return NULL;
    if (by_line && line)
        return line;
    return at == end || at == start + 1 ? at : at - 1;
}

/* The size of 's or its like, or 0. A fold of 0x20 lets capitals pass. */
static size_t contraction_size(int fold, const char *at, const char *end)
{
    int first = end - at > 1 ? at[1] | fold : 0, second = end - at > 2 ? at[2] | fold : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd')
        return 2;
    if (first == 'r' || first == 'v')
        return second == 'e' ? 3 : 0;
    return first == 'l' && second == 'l' ? 3 : 0;
}

static inline const char *gpt2_piece(const char *at, const char *end)
{
    size_t size = *at == '\'' ? contraction_size(0, at, end) : 0;
    if (size)
        return at + size;
    const char *body = at + (*at == ' ');
    unsigned class = class_at(body, end);
    if (class == LETTER)
        return letters(body, end);
    if (class & (DIGIT | SIGN | CONTROL))
        return run_of(class == DIGIT ? DIGIT : SIGN | CONTROL, body, end);
    return spaces(false, at, end);
}

static inline const char *qwen_piece(ptrdiff_t most_digits, const char *at, const char *end)
{
    size_t size = *at == '\'' ? contraction_size(0x20, at, end) : 0;
    if (size)
        return at + size;
    unsigned class = class_at(at, end);
    const char *body = at + !!(class & (BLANK | SIGN | CONTROL));
    if (class_at(body, end) == LETTER)
        return letters(body, end);
    if (class == DIGIT)
        return digits(most_digits, at, end);
    body = at + (*at == ' ');
    if (class_at(body, end) & (SIGN | CONTROL))
        return signs(SIGN | CONTROL, body, end);
    return spaces(true, at, end);
}

static inline const char *deepseek_piece(const char *at, const char *end)
{
    unsigned class = class_at(at, end);
    const char *body = at + !!(class & (BLANK | SIGN | CONTROL | DIGIT));
    if (class_at(body, end) == LETTER)
        return letters(body, end);
    body = at + (*at == ' ');
    if (class_at(body, end) == SIGN)
        return signs(SIGN, body, end);
    return class & (BLANK | NEWLINE) ? spaces(true, at, end) : NULL;
}

static inline const char *number_piece(ptrdiff_t most_digits, const char *at, const char *end)
{
    if (class_at(at, end) == DIGIT)
        return digits(most_digits, at, end);
    for (; end - at >= 8; at += 8) {
        uint64_t bytes = eight_bytes(at);
        if ((bytes & EACH_BYTE(0x80)) | mark_within(bytes, '0', '9'))
            break;
    }
    return run_of(LETTER | BLANK | NEWLINE | SIGN | CONTROL, at, end);
}

static inline const char *piece(scan_kind kind, const char *at, const char *end)
{
    switch (kind) {
    case SCAN_GPT2:
        return gpt2_piece(at, end);
    case SCAN_QWEN:
    case SCAN_LLAMA:
        return qwen_piece(kind == SCAN_QWEN ? 1 : 3, at, end);
    case SCAN_DEEPSEEK:
        return deepseek_piece(at, end);
    case SCAN_DIGIT:
    case SCAN_THREE_DIGITS:
        return number_piece(kind == SCAN_DIGIT ? 1 : 3, at, end);
    case SCAN_CJK:
        return at + scan_ascii(at, end - at) == end ? end : NULL;
    default:
        return NULL;
    }
}

size_t scan_pieces(scan_kind kind, const char *text, size_t size, uint32_t ends[SCAN_MAX_PIECES])
{
    size_t count = 0;
    const char *at = text, *end = text + size;
    while (count < SCAN_MAX_PIECES && at < end && (at = piece(kind, at, end)))
        ends[count++] = at - text;
    return count;
}

scan_kind scan_recognize(const char *regex)
{
    scan_kind kind = SCAN_KIND_COUNT - 1;
    while (kind != SCAN_NONE && strcmp(regex, SCAN_PATTERNS[kind]) != 0)
        kind--;
    return kind;
}

size_t scan_ascii(const char *text, size_t size)
{
    size_t at = 0;
    while (size - at >= 8 && !(eight_bytes(text + at) & EACH_BYTE(0x80)))
        at += 8;
    while (at < size && !(text[at] & 0x80))
        at++;
    return at;
}
