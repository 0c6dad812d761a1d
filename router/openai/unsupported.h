/* unsupported.h: fields that would change a reply, and that baton does not implement. To ignore
 * one would give a wrong answer that looks right. */
#ifndef ROUTER_OPENAI_UNSUPPORTED_H
#define ROUTER_OPENAI_UNSUPPORTED_H

#include "router/openai/field.h"

/* Sets a 400 for any such field, unless it has the value that asks for nothing. */
void openai_refuse_unsupported(const cJSON *body, openai_error *error);

#endif
