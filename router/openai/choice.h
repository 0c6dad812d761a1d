/* choice.h: the record of one choice of a reply, kept as tokens and text until it is written out.
 * A few dozen bytes a token is then all that a client who does not read can cost. */
#ifndef ROUTER_OPENAI_CHOICE_H
#define ROUTER_OPENAI_CHOICE_H

#include "router/chat/reply.h"
#include "router/openai/echo.h"

typedef struct {
    uint32_t token;
    float logprob;
    uint32_t top_count;
    uint32_t text_offset; /* Where the token starts, in characters. */
    size_t text_end;      /* The bytes of text that could be sent once it had come. */
} openai_entry;

/* Read-only outside choice.c. */
typedef struct {
    const openai_request *request;
    uint32_t index;
    const openai_echo *echo; /* Comes before its own entries and text. */
    chat_reply stages;       /* Only stopped_by outlasts its finish. */
    chat_parser *parser;
    buffer piece; /* On its way from the stages to the parser. */
    chat_text text;
    openai_entry *entries; /* One for each token of output. */
    token_value *tops;     /* The request's top_count for each entry. */
    size_t count, capacity;
    size_t forgotten_count; /* Of output, before the first entry. */
    token_finish finish;
    uint32_t stop_token; /* The one of the client's that ended it, or TOKENIZER_NONE. */
} openai_choice;

/* A part of a choice: tokens of its echo, then entries of its own. */
typedef struct {
    const openai_choice *choice;
    size_t echo_first, echo_end;
    size_t first, end;
} openai_span;

void openai_choice_init(openai_choice *choice, const openai_request *request,
                        const openai_echo *echo, uint32_t index);
void openai_choice_free(openai_choice *choice);

/* Records a token or a finish, but no error. A stop string finishes the choice too. */
void openai_choice_take(openai_choice *choice, const cluster_output *output);

/* Tokens of output before the entry `end`, forgotten ones included. */
size_t openai_choice_output_count(const openai_choice *choice, size_t end);

/* Drops the entries and the text so far, once a stream has carried them. */
void openai_choice_forget(openai_choice *choice);

const token_value *openai_choice_tops(const openai_choice *choice, size_t entry);

#endif
