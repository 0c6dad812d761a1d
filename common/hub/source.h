/* source.h: the flags that say which files make up a model, for the router and the workers alike.
 */
#ifndef HUB_SOURCE_H
#define HUB_SOURCE_H

#include "base/json.h"
#include "base/options.h"

/* Any of these may be NULL. */
typedef struct {
    const char *revision, *tokenizer, *tokenizer_revision;
    const char *cache, *token;
    cJSON *overrides; /* Members that replace those of config.json. Its holder deletes it. */
} hub_source;

extern const option hub_source_flags[]; /* Fills a hub_source. */

/* Puts the cache and the token into the environment, where hub_find and our children look. Call it
 * before there are threads. */
void hub_source_export(const hub_source *source);

/* As hub_find. `model` is MODEL as typed, and `model_folder` where that was found. */
status hub_source_find_tokenizer(const hub_source *source, const char *model,
                                 const char *model_folder, char **folder);

#endif
