/* logprobs.h: a choice's "logprobs", in the shape of a chat or of a completion. */
#ifndef ROUTER_OPENAI_LOGPROBS_H
#define ROUTER_OPENAI_LOGPROBS_H

#include "router/openai/choice.h"

/* Appends the value for the entries in [first, end); null if the request asked for none. */
void openai_write_logprobs(const openai_choice *choice, size_t first, size_t end, buffer *json);

#endif
