/* format.h: `response_format`, `structured_outputs`, and the older `guided_` fields. */
#ifndef ROUTER_OPENAI_FORMAT_H
#define ROUTER_OPENAI_FORMAT_H

#include "grammar/builder.h"
#include "router/openai/field.h"

/* Returns the name of the field that asks for a format, and sets the language of the reply. NULL if
 * none does, or on an error. */
const char *openai_format_read(const cJSON *body, grammar_builder *b, grammar_node *out,
                               openai_error *error);

#endif
