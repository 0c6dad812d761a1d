/* settings.h: what the environment says about the hub, under huggingface_hub's names. */
#ifndef HUB_SETTINGS_H
#define HUB_SETTINGS_H

#include <stdbool.h>

#include "base/buffer.h"

/* The first of two variables that is set and not empty, or NULL. The second may be NULL. */
const char *hub_setting(const char *name, const char *other_name);

bool hub_setting_offline(void);
long hub_setting_timeout_s(void); /* How long a connection may be silent. */

/* Each appends to a buffer. */
status hub_setting_cache(buffer *path);
status hub_setting_token(buffer *token); /* Nothing, if the user has none. */
void hub_setting_endpoint(buffer *url);  /* Without a slash at the end. */

#endif
