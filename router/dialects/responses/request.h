/* request.h: the body of POST /v1/responses, as a chat's. */
#ifndef ROUTER_DIALECTS_RESPONSES_REQUEST_H
#define ROUTER_DIALECTS_RESPONSES_REQUEST_H

#include "router/dialects/reply.h"

void responses_translate(const cJSON *body, cJSON *chat, dialect_reply *reply, openai_error *error);

#endif
