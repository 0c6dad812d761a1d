/* json_dump.h: writes a parsed tree back, without spaces and with each number as it was spelled. */
#ifndef TESTS_SUPPORT_JSON_DUMP_H
#define TESTS_SUPPORT_JSON_DUMP_H

#include "base/json.h"

void json_dump(buffer *out, const cJSON *node);

#endif
