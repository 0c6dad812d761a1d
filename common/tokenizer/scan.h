/* scan.h: cuts ASCII as the best-known patterns do, in a fraction of PCRE2's time. */
#ifndef TOKENIZER_SCAN_H
#define TOKENIZER_SCAN_H

#include <stddef.h>
#include <stdint.h>

typedef enum {
    SCAN_NONE, /* Any other pattern. */
    SCAN_GPT2,
    SCAN_QWEN,
    SCAN_LLAMA,
    SCAN_DEEPSEEK,
    SCAN_DIGIT,
    SCAN_THREE_DIGITS,
    SCAN_CJK,
    SCAN_KIND_COUNT,
} scan_kind;

/* As tokenizer.json has them, once its escapes are read. */
extern const char *const SCAN_PATTERNS[SCAN_KIND_COUNT];

enum { SCAN_MAX_PIECES = 256 };

scan_kind scan_recognize(const char *regex);

/* Writes where each piece ends, be it a match or the text between two, and returns how many there
 * are. It stops before a piece that needs the pattern itself, as when a character outside ASCII
 * could change it. The text starts where a match has ended, and has under 4 GiB. */
size_t scan_pieces(scan_kind kind, const char *text, size_t size, uint32_t ends[SCAN_MAX_PIECES]);

/* How many bytes of ASCII the text starts with. */
size_t scan_ascii(const char *text, size_t size);

#endif
