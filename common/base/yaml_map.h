/* yaml_map.h: a YAML file of `key: value` entries, each value as a cJSON tree.
 *
 * A scalar keeps its text in valuestring whatever its type, so that 1.10 can still be a name. A
 * tree is fit for cJSON_Print, but not for json.h: most of its numbers are cJSON_Raw. */
#ifndef BASE_YAML_MAP_H
#define BASE_YAML_MAP_H

#include "base/json.h"

/* The first two also bound what aliases unfold to. */
enum { YAML_MAP_MAX_KIB = 1024, YAML_MAP_MAX_VALUES = 10000, YAML_MAP_MAX_DEPTH = 32 };

typedef status yaml_map_visitor(void *user, const char *key, const cJSON *value);

/* Visits the entries in order. The message of a failure, a visitor's too, starts with the line. */
status yaml_map_read(const char *text, size_t size, yaml_map_visitor *visit, void *user);

/* Takes true, yes and on, and their opposites, in any case. */
bool yaml_map_read_bool(const char *text, bool *value);

#endif
