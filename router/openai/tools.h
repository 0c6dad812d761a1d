/* tools.h: a request's `tools` and `tool_choice`. */
#ifndef ROUTER_OPENAI_TOOLS_H
#define ROUTER_OPENAI_TOOLS_H

#include "grammar/builder.h"
#include "router/chat/syntax.h"
#include "router/openai/model.h"

enum { OPENAI_MAX_TOOLS = 2048 };

/* Checks `tools`, and drops their null members. NULL if there are none, or on an error. */
const cJSON *openai_tools_read(cJSON *body, openai_error *error);

/* It points into the body. */
typedef struct {
    enum { OPENAI_TOOLS_NONE, OPENAI_TOOLS_AUTO, OPENAI_TOOLS_REQUIRED, OPENAI_TOOLS_NAMED } mode;
    const cJSON *tools;
    const cJSON *named; /* That tool's `function`. */
    bool has_strict, is_parallel;
} openai_tool_choice;

/* For a body whose tools have been read. */
openai_tool_choice openai_tool_choice_read(const openai_model *model, const cJSON *body,
                                           openai_error *error);

/* The language of a function's arguments, and that of one or more calls. */
grammar_node openai_arguments_grammar(const cJSON *function, grammar_builder *b,
                                      openai_error *error);
grammar_node openai_calls_grammar(const openai_tool_choice *choice, const chat_syntax *syntax,
                                  grammar_builder *b, openai_error *error);

#endif
