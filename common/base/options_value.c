/* From the text of a flag's value to its field. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/options_private.h"

enum { MAX_SECONDS = 1000000 };

/* A value must fit one word of a child's command line, where Linux allows 128 KiB. */
enum { MAX_JSON_KIB = 64, MAX_JSON_VALUES = 10000, MAX_PATH_KEYS = 16 };

/* Returns what follows a plain decimal number, or NULL. strtod alone would also take "nan", hex
 * and leading blanks. */
static const char *read_decimal(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end > text && end == text + strspn(text, "0123456789.") ? end : NULL;
}

static bool read_whole(const char *text, double min, double max, uint64_t *out)
{
    static const struct {
        const char *suffix;
        double factor;
    } units[] = {{"", 1},    {"k", 1e3},    {"K", 0x1p10}, {"m", 1e6},   {"M", 0x1p20},
                 {"g", 1e9}, {"G", 0x1p30}, {"t", 1e12},   {"T", 0x1p40}};

    double number;
    const char *suffix = read_decimal(text, &number);
    for (size_t i = 0; suffix && i < COUNT_OF(units); i++) {
        double exact = number * units[i].factor, whole = round(exact);
        /* Nobody means the fraction of a byte in 1.3G. */
        bool is_whole = fabs(exact - whole) < 1e-6 || units[i].factor >= 1e9;
        if (!strcmp(suffix, units[i].suffix) && is_whole && whole >= min && whole <= max) {
            *out = (uint64_t)whole;
            return true;
        }
    }
    return false;
}

status options_parse_count(const option *row, const char *text, uint32_t *out)
{
    uint64_t count;
    if (!read_whole(text, row->min, row->max, &count))
        return FAIL(STATUS_INVALID, "give a whole number from %u to %u", row->min, row->max);
    *out = (uint32_t)count;
    return STATUS_OK;
}

static status parse_bytes(const char *text, uint64_t *out)
{
    if (!read_whole(text, 1, 0x1p50, out))
        return FAIL(STATUS_INVALID, "give a number of bytes, such as 500M or 4G");
    return STATUS_OK;
}

static status parse_limit(const option *row, const char *text, uint32_t *out)
{
    if (!strcmp(text, "auto") || !strcmp(text, "-1"))
        *out = OPTION_AUTO;
    else if (options_parse_count(row, text, out) != STATUS_OK)
        return FAIL(STATUS_INVALID, "%s, or auto", status_message());
    return STATUS_OK;
}

static status parse_seconds(const char *text, bool takes_zero, uint64_t *out_ns)
{
    double seconds;
    const char *rest = read_decimal(text, &seconds);
    if (!rest || *rest || seconds < (takes_zero ? 0 : 1e-9) || seconds > MAX_SECONDS)
        return FAIL(STATUS_INVALID, "give a number of seconds %s up to %d, such as 2.5",
                    takes_zero ? "from 0" : "above 0 and", MAX_SECONDS);
    *out_ns = (uint64_t)llround(seconds * NS_PER_S);
    return STATUS_OK;
}

static status parse_share(const char *text, double *out)
{
    double share;
    const char *rest = read_decimal(text, &share);
    if (!rest || *rest || share <= 0 || share > 1)
        return FAIL(STATUS_INVALID, "give a fraction above 0 and up to 1, such as 0.9");
    *out = share;
    return STATUS_OK;
}

static status parse_choice(const char *choices, const char *text, int *out)
{
    int index = options_word_index(choices, text);
    if (index < 0)
        return FAIL(STATUS_INVALID, "give one of %s", choices);
    *out = index;
    return STATUS_OK;
}

static status append(option_list *list, const char *text)
{
    if (list->count == OPTION_LIST_MAX)
        return FAIL(STATUS_INVALID, "give at most %d values", OPTION_LIST_MAX);
    list->items[list->count++] = text;
    return STATUS_OK;
}

/* JSON. Most that does not parse has lost its quotes to a shell. */

static status parse_json(const char *text, cJSON **out)
{
    if (strlen(text) > MAX_JSON_KIB << 10)
        return FAIL(STATUS_INVALID, "give at most %d KiB", MAX_JSON_KIB);
    if (json_parse(text, strlen(text), MAX_JSON_VALUES, out) != STATUS_OK)
        return FAIL(STATUS_INVALID, "%s; give JSON, in single quotes for a shell",
                    status_message());
    return STATUS_OK;
}

static status parse_object(const char *text, cJSON **out)
{
    cJSON *object;
    TRY(parse_json(text, &object));
    if (!cJSON_IsObject(object)) {
        cJSON_Delete(object);
        return FAIL(STATUS_INVALID, "give a JSON object, such as '{\"name\": 1}'");
    }
    cJSON_Delete(*out);
    *out = object;
    return STATUS_OK;
}

static status copy_strings(const cJSON *array, arena *memory, option_list *out)
{
    out->count = 0;
    const cJSON *item = array->child;
    for (; cJSON_IsString(item); item = item->next)
        TRY(append(out, arena_copy(memory, item->valuestring, strlen(item->valuestring))));
    if (item || !cJSON_IsArray(array))
        return FAIL(STATUS_INVALID, "give a JSON array of strings, such as '[\"*\"]'");
    return STATUS_OK;
}

static status parse_array(const char *text, arena *memory, option_list *out)
{
    cJSON *array;
    if (parse_json(text, &array) != STATUS_OK)
        return FAIL(STATUS_INVALID, "%s, such as '[\"*\"]'", status_message());
    status result = copy_strings(array, memory, out);
    cJSON_Delete(array);
    return result;
}

status options_store(const option *row, const char *text, arena *memory, void *field)
{
    switch (row->type) {
    case OPTION_SWITCH:
        *(bool *)field = !strcmp(text, "true");
        break;
    case OPTION_COUNT:
        return options_parse_count(row, text, field);
    case OPTION_LIMIT:
        return parse_limit(row, text, field);
    case OPTION_SECONDS:
    case OPTION_WAIT:
        return parse_seconds(text, row->type == OPTION_WAIT, field);
    case OPTION_SHARE:
        return parse_share(text, field);
    case OPTION_TEXT:
        *(const char **)field = text;
        break;
    case OPTION_LIST:
        return append(field, text);
    case OPTION_CHOICE:
        return parse_choice(row->value, text, field);
    case OPTION_BYTES:
        return parse_bytes(text, field);
    case OPTION_OBJECT:
        return parse_object(text, field);
    case OPTION_ARRAY:
        return parse_array(text, memory, field);
    case OPTION_IGNORED:
    case OPTION_REFUSED:
        break;
    }
    return STATUS_OK;
}

/* The dotted form */

static status parse_member(const char *text, cJSON **out)
{
    if (parse_json(text, out) == STATUS_OK)
        return STATUS_OK;
    if (text[0] == '{' || text[0] == '[')
        return STATUS_INVALID;

    buffer json = {0};
    uint64_t count;
    if (read_whole(text, 0, 0x1p53, &count))
        buffer_printf(&json, "%ju", (uintmax_t)count);
    else if (!strcmp(text, "True") || !strcmp(text, "False")) /* As a string, both are true. */
        buffer_puts(&json, text[0] == 'T' ? "true" : "false");
    else
        json_write_text(&json, text);
    status result = parse_json(json.data, out);
    buffer_free(&json);
    return result;
}

static status check_path(const char *path)
{
    if (strpbrk(path, OPTION_SEPARATORS))
        return FAIL(STATUS_INVALID, "a key after a dot has no blank or colon; give it in a map");
    for (unsigned count = 0; count < MAX_PATH_KEYS; count++) {
        size_t size = strcspn(path, ".+");
        if (size == 0 || path[size] == '+')
            return FAIL(STATUS_INVALID, "give a key after each dot, and a list as JSON");
        if (!path[size])
            return STATUS_OK;
        path += size + 1;
    }
    return FAIL(STATUS_INVALID, "give at most %d keys", MAX_PATH_KEYS);
}

status options_store_member(const char *path, const char *text, cJSON **object)
{
    cJSON *value;
    TRY(check_path(path));
    TRY(parse_member(text, &value));
    if (!*object)
        *object = cJSON_CreateObject();

    cJSON *parent = *object;
    char *keys = mem_printf("%s", path), *rest = keys, *key = strsep(&rest, ".");
    for (; rest; key = strsep(&rest, ".")) {
        if (!cJSON_IsObject(json_get(parent, key)))
            json_set(parent, key, cJSON_CreateObject());
        parent = cJSON_GetObjectItemCaseSensitive(parent, key);
    }
    json_set(parent, key, value);
    free(keys);
    return STATUS_OK;
}
