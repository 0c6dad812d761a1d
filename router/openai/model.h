/* model.h: what the router knows of the model that it serves, without reading any weights.
 * Once loaded it is read-only, and any number of threads may use it. */
#ifndef ROUTER_OPENAI_MODEL_H
#define ROUTER_OPENAI_MODEL_H

#include <time.h>

#include "base/options.h"
#include "router/chat/parser.h"
#include "router/chat/template.h"
#include "router/cluster/cluster.h"
#include "router/openai/field.h"

/* What the flags say of it. */
typedef struct {
    const char *root;              /* As the user typed it. */
    option_list names;             /* At least one; replies use the first. */
    const char *chat_template;     /* One to use instead of the checkpoint's, or NULL. */
    const char *generation_config; /* "auto", "vllm" for neutral defaults, or a folder. */
    /* Any of these may be NULL. The first two replace members of the checkpoint's files. */
    cJSON *config_overrides, *generation_overrides, *template_variables;
    chat_reasoning_style reasoning_style;
    chat_tool_style tool_style;
    bool auto_tool_choice;
    uint32_t max_logprobs;
    uint32_t seed; /* Or OPTION_AUTO. */
} openai_model_options;

typedef struct {
    const char *root;         /* As the user typed it. */
    const option_list *names; /* Replies use the first. */
    time_t created;
    tokenizer *tokenizer;
    size_t longest_token_bytes;
    chat_template *template; /* NULL if the checkpoint has none. */
    token_list eos;
    token_sampling sampling; /* For the fields that a request leaves out. */
    uint32_t max_tokens;     /* Likewise; UINT32_MAX is all that fits. */
    cluster_limits declared; /* By config.json, for use while no worker is ready; 0 is unknown. */

    chat_reasoning_style reasoning_style;
    chat_tool_style tool_style;
    bool auto_tool_choice;
    cJSON *template_variables; /* Defaults for chat_template_kwargs, or NULL. */
    int32_t max_logprobs;
    uint64_t grammar_digest;
    struct openai_seeds *seeds;
} openai_model;

/* A seed for a request that brings none. With --seed, each start gives the same series. */
uint64_t openai_model_draw_seed(const openai_model *model);

/* Finds what is wrong with the flags alone, and notes what is not taken as given. */
status openai_model_check_options(const openai_model_options *options);

/* The options must outlive the model. The chat template goes with the tokenizer. */
status openai_model_load(const openai_model_options *options, const char *folder,
                         const char *tokenizer_folder, openai_model **out);
void openai_model_destroy(openai_model *model);

/* The workers' limits if there are any, else the declared ones. */
cluster_limits openai_model_limits(const openai_model *model, cluster_limits workers);

/* Sets a 404 unless the model goes by this name. */
void openai_model_check_name(const openai_model *model, const char *name, openai_error *error);

/* As openai_parse_body, and checks the body's `model` field. */
cJSON *openai_model_parse_body(const openai_model *model, const char *text, size_t size,
                               openai_error *error);

/* Append the bodies of GET /v1/models/NAME and GET /v1/models. */
void openai_model_write_card(const openai_model *model, const char *name, cluster_limits workers,
                             buffer *json);
void openai_model_write_list(const openai_model *model, cluster_limits workers, buffer *json);

/* Appends the member "max_model_len", which is null if it is unknown. */
void openai_model_write_length(const openai_model *model, cluster_limits workers, buffer *json);

#endif
