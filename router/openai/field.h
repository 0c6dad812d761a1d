/* field.h: typed members of a JSON object. A member that is absent or null gives the fallback,
 * or NULL. So does a wrong one, which also sets a 400 that names it. */
#ifndef ROUTER_OPENAI_FIELD_H
#define ROUTER_OPENAI_FIELD_H

#include "base/json.h"
#include "base/token.h"
#include "router/openai/error.h"
#include "tokenizer/tokenizer.h"

enum { OPENAI_MAX_VALUES = 1 << 20 }; /* In one body. cJSON takes some 100 bytes for each. */

/* Parses a request's body, which must hold an object. NULL on failure. */
cJSON *openai_parse_body(const char *text, size_t size, openai_error *error);

bool openai_field_bool(const cJSON *object, const char *name, bool fallback, openai_error *error);
int64_t openai_field_integer(const cJSON *object, const char *name, int64_t min, int64_t max,
                             int64_t fallback, openai_error *error);

/* `type` is cJSON_String, cJSON_Array or cJSON_Object. */
const cJSON *openai_field(const cJSON *object, const char *name, int type, openai_error *error);

/* Whether an array or object, or none, from the field `name` is within a limit on its entries. */
bool openai_has_at_most(const cJSON *list, int limit, const char *name, openai_error *error);

/* Reads temperature, top_k, top_p, min_p and the penalties over the values already there. */
void openai_field_sampling(const cJSON *object, token_sampling *sampling, openai_error *error);

/* Appends the token ids in an array, or in none, that came from the field `name`. */
void openai_read_ids(const cJSON *array, const char *name, token_list *ids, openai_error *error);

/* Refuses an id that the vocabulary lacks. */
void openai_check_id(uint32_t id, uint32_t vocab_size, const char *name, openai_error *error);

/* Appends a JSON array. */
void openai_write_ids(const token_list *ids, buffer *json);

#endif
