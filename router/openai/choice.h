/* choice.h: the record of one choice of a reply, kept as tokens and text until it is written out.
 * A few dozen bytes a token is then all that a client who does not read can cost. */
#ifndef ROUTER_OPENAI_CHOICE_H
#define ROUTER_OPENAI_CHOICE_H

#include "router/chat/reply.h"
#include "router/openai/request.h"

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
    chat_reply stages;
    chat_parser *parser;
    buffer piece; /* On its way from the stages to the parser. */
    chat_text text;
    openai_entry *entries; /* Those of an echoed prompt, then those of the output. */
    token_value *tops;     /* The request's top_count for each entry. */
    size_t count, capacity;
    size_t echo_count, echo_characters, scored_count;
    size_t forgotten_count; /* Of output, before the first entry. */
    token_finish finish;
    uint32_t stop_token; /* The one of the client's that ended it, or TOKENIZER_NONE. */
} openai_choice;

void openai_choice_init(openai_choice *choice, const openai_request *request, uint32_t index);
void openai_choice_free(openai_choice *choice);

/* Records a piece of output that is not an error. A stop string finishes the choice too. */
void openai_choice_take(openai_choice *choice, const cluster_output *output);

/* Tokens of output before the entry `end`, forgotten ones included. */
size_t openai_choice_output_count(const openai_choice *choice, size_t end);

/* Drops the entries and the text so far, once a stream has carried them. */
void openai_choice_forget(openai_choice *choice);

const token_value *openai_choice_tops(const openai_choice *choice, size_t entry);

#endif
