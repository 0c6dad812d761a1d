/* text.h: a reply's text, in runs of one kind each. It only grows, by whole characters. */
#ifndef ROUTER_CHAT_TEXT_H
#define ROUTER_CHAT_TEXT_H

#include <stdint.h>

#include "base/buffer.h"

typedef enum {
    CHAT_CONTENT,
    CHAT_REASONING, /* All of it comes before any other kind. */
    CHAT_CALL,      /* Begins a tool call, with the whole of its function's name. */
    CHAT_ARGUMENTS, /* Of the call before it, as JSON. */
} chat_kind;

typedef struct {
    chat_kind kind;
    uint32_t call_count; /* Begun so far, this one included. */
    size_t start, end;   /* In the bytes; never equal. */
} chat_run;

/* A zeroed text is empty. Read-only outside text.c. */
typedef struct {
    buffer bytes;
    chat_run *runs;
    size_t run_count, run_capacity;
    uint32_t call_count;
} chat_text;

void chat_text_append(chat_text *text, chat_kind kind, const char *bytes, size_t size);

/* Drops the bytes and runs so far, once they have been sent. Calls are still counted on. */
void chat_text_forget(chat_text *text);
void chat_text_free(chat_text *text);

/* What lies in [from, to) of the run that holds the byte `from`. */
chat_run chat_text_run_at(const chat_text *text, size_t from, size_t to);

#endif
