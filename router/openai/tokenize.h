/* tokenize.h: POST /tokenize and POST /detokenize. */
#ifndef ROUTER_OPENAI_TOKENIZE_H
#define ROUTER_OPENAI_TOKENIZE_H

#include "router/openai/model.h"

/* Each appends its answer, or sets the error. */
void openai_tokenize(const openai_model *model, cJSON *body, cluster_limits workers, buffer *json,
                     openai_error *error);
void openai_detokenize(const openai_model *model, cJSON *body, cluster_limits workers, buffer *json,
                       openai_error *error);

#endif
