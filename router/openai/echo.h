/* echo.h: what a reply repeats of one prompt: its text under `echo`, and its scores. All the
 * prompt's choices share it, so a prompt is scored and kept once. */
#ifndef ROUTER_OPENAI_ECHO_H
#define ROUTER_OPENAI_ECHO_H

#include "router/openai/request.h"

typedef struct {
    uint32_t text_offset; /* Where the token starts, in characters. */
    uint32_t text_end;    /* The bytes of text that are whole once it has come. */
} openai_echo_mark;

typedef struct {
    float logprob;
    uint32_t rank, top_count;
} openai_echo_score;

/* Read-only outside echo.c. The arrays follow the prompt's tokens. */
typedef struct {
    const openai_prompt *prompt;

    size_t count; /* Of the tokens that are echoed: all or none. */
    openai_echo_mark *marks;
    buffer text;
    size_t character_count;

    openai_echo_score *scores; /* NULL unless the prompt is scored. The first token has none. */
    token_value *tops;         /* So many for each token: */
    size_t top_stride;
    size_t scored_count;
} openai_echo;

/* Takes time in proportion to the prompt, if the request echoes it. */
void openai_echo_init(openai_echo *echo, const openai_request *request,
                      const openai_prompt *prompt);
void openai_echo_free(openai_echo *echo);

void openai_echo_take_score(openai_echo *echo, const token_result *score);

/* The bytes of text that the first so many tokens make. */
size_t openai_echo_text_end(const openai_echo *echo, size_t token_count);

#endif
