/* nfc.h: Unicode's composed normal form, through utf8proc and clear of its faults. */
#ifndef TOKENIZER_NFC_H
#define TOKENIZER_NFC_H

#include "base/buffer.h"

/* utf8proc sorts a run of combining marks in quadratic time. No script stacks more than ten. */
enum { NFC_MAX_MARKS = 256 };

/* Appends the normal form of valid UTF-8. STATUS_INVALID: too many marks in a row. */
status nfc_append(buffer *out, const char *text, size_t size);

#endif
