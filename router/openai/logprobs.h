/* logprobs.h: a choice's "logprobs", in the shape of a chat or of a completion. */
#ifndef ROUTER_OPENAI_LOGPROBS_H
#define ROUTER_OPENAI_LOGPROBS_H

#include "router/openai/choice.h"

/* Appends the value for a part of a choice; null if the request asked for none. */
void openai_write_logprobs(openai_span span, buffer *json);

/* Appends the value of "prompt_logprobs", for a request that asked for them. */
void openai_write_prompt_logprobs(const openai_request *request, const openai_echo *echo,
                                  buffer *json);

#endif
