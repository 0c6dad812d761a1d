/* key.h: typed, bounded reading of the keys of config.json. A key that is absent or null leaves
 * *value as it is, so that is where the default goes. A failure names the key and its value. */
#ifndef MODEL_KEY_H
#define MODEL_KEY_H

#include "base/json.h"

/* A whole number from 1 to max. With a default of 0, the key is required. */
status model_key_count(const cJSON *object, const char *key, uint32_t max, uint32_t *value);

/* The same from 0, and never required. */
status model_key_whole(const cJSON *object, const char *key, uint32_t max, uint32_t *value);

/* A number from min to max. With a default of NAN, the key is required. */
status model_key_number(const cJSON *object, const char *key, double min, double max,
                        double *value);

status model_key_flag(const cJSON *object, const char *key, bool *value);
status model_key_text(const cJSON *object, const char *key, const char **value);

/* For a key whose null means something else than its absence. */
bool model_key_is_null(const cJSON *object, const char *key);

/* Fails with "KEY is VALUE, but ..." and the rest of the sentence. */
#define MODEL_KEY_FAIL(code, object, key, ...)                                                     \
    (status_set_message(__VA_ARGS__), model_key_blame(object, key), (code))
void model_key_blame(const cJSON *object, const char *key);

#endif
