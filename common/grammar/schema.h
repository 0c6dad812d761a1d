/* schema.h: the JSON texts that fit a JSON Schema. Every text of the language fits; but a value
 * that fits may be there in only some of its spellings and orders. */
#ifndef GRAMMAR_SCHEMA_H
#define GRAMMAR_SCHEMA_H

#include "base/json.h"
#include "grammar/builder.h"

/* The tree is from json_parse, and is the root for its own `$ref`s. The language has no blanks
 * before or after the value. STATUS_INVALID: the message names the keyword, and where it is. */
status grammar_schema(grammar_builder *b, const cJSON *json, grammar_node *out);

/* The same, but only the objects among them. With a NULL tree, any object. */
status grammar_schema_object(grammar_builder *b, const cJSON *json, grammar_node *out);

#endif
