/* template.h: a checkpoint's chat template, rendered as transformers renders it. Once loaded,
 * any number of threads may use one template. */
#ifndef ROUTER_CHAT_TEMPLATE_H
#define ROUTER_CHAT_TEMPLATE_H

#include "base/json.h"

typedef struct chat_template chat_template;

/* The trees come from json_parse. A message's content is a string, and a tool call's arguments are
 * parsed; history.h turns them into another form if the template needs one. */
typedef struct {
    const cJSON *messages;
    const cJSON *tools;     /* Or NULL. */
    const cJSON *variables; /* An object of further template variables, or NULL. */
    bool add_generation_prompt;
    bool continue_final_message;
} chat_input;

/* Takes the file at `path` if that is not NULL; else the folder's chat_template.jinja; else the
 * template in its tokenizer_config.json, which also gives bos_token and the like.
 * A `path` that holds a Jinja tag is the template itself.
 * STATUS_NOT_FOUND: the checkpoint has none, or `path` is missing. Unknown syntax is an error that
 * gives the line. */
status chat_template_load(const char *folder, const char *path, chat_template **out);
void chat_template_destroy(chat_template *t);

/* The text of the template for requests without tools, or else of the other. */
const buffer *chat_template_source(const chat_template *t);

/* Appends the prompt's bytes. STATUS_INVALID: the template raised an exception, could not use the
 * messages, or passed its bound on steps or output. */
status chat_template_render(const chat_template *t, const chat_input *input, buffer *prompt);

#endif
