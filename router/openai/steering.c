#include "router/openai/steering.h"

void openai_steering_read(const openai_model *model, const cJSON *body, const openai_prompt *prompt,
                          openai_steering *steering, token_rules *rules, openai_error *error)
{
    (void)model, (void)body, (void)prompt, (void)steering, (void)rules, (void)error;
}

void openai_steering_free(openai_steering *steering)
{
    buffer_free(&steering->program);
}
