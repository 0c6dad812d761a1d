/* special.h: reads the tokens that a checkpoint adds to its vocabulary or gives a role. Three files
 * have a say, and they are weighed as transformers weighs them. */
#ifndef TOKENIZER_SPECIAL_H
#define TOKENIZER_SPECIAL_H

#include "tokenizer/parts.h"

typedef struct {
    cJSON *tokenizer; /* tokenizer.json */
    cJSON *config;    /* tokenizer_config.json, or NULL */
    cJSON *map;       /* special_tokens_map.json, or NULL */
} special_files;

/* Sets the added tokens, the roles and what goes round a text, once the rest has been loaded. A
 * message starts with the name of the file at fault. */
status special_load(tokenizer *t, const special_files *files);

#endif
