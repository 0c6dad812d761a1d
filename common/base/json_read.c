#include "base/json.h"

#include <limits.h>
#include <math.h>
#include <sodium.h>
#include <string.h>

#include "base/file.h"
#include "base/json_check.h"
#include "base/mem.h"

enum { FILE_MAX_VALUES = 1 << 24 }; /* A vocabulary of 256k tokens comes to about 2^21. */

/* Turns a string that json_check made of a number into a number that keeps its text. */
static void restore_number(cJSON *node)
{
    memmove(node->valuestring, node->valuestring + 1, strlen(node->valuestring));
    node->type = cJSON_Number;
    node->valuedouble = strtod(node->valuestring, NULL);
    node->valueint = (int)fmax(INT_MIN, fmin(INT_MAX, node->valuedouble));
}

/* Leaves the last value of each key in the place of its first. The hash has a secret key, so
 * that no choice of names makes this quadratic. */
static void merge_duplicates(cJSON *object, size_t member_count, const uint8_t *hash_key)
{
    size_t slot_count = 2 * member_count;
    struct {
        uint64_t hash; /* Saves two cache misses for each other key on the way. */
        cJSON *member;
    } *slots = mem_alloc(slot_count, sizeof *slots);
    for (cJSON *member = object->child, *next; member; member = next) {
        next = member->next;
        uint64_t hash;
        crypto_shorthash((uint8_t *)&hash, (const uint8_t *)member->string, strlen(member->string),
                         hash_key);
        size_t i = hash % slot_count;
        while (slots[i].member &&
               (slots[i].hash != hash || strcmp(slots[i].member->string, member->string) != 0))
            i = (i + 1) % slot_count;
        if (slots[i].member)
            cJSON_ReplaceItemViaPointer(object, slots[i].member,
                                        cJSON_DetachItemViaPointer(object, member));
        slots[i].hash = hash;
        slots[i].member = member;
    }
    free(slots);
}

static void finish_tree(cJSON *node, const uint8_t *hash_key)
{
    if (node->valuestring && node->valuestring[0] == JSON_NUMBER_MARK[0])
        restore_number(node);
    size_t member_count = 0;
    for (cJSON *member = node->child; member; member = member->next, member_count++)
        finish_tree(member, hash_key);
    if (member_count > 1 && cJSON_IsObject(node))
        merge_duplicates(node, member_count, hash_key);
}

static status parse(const char *text, size_t size, size_t max_values, bool allow_nonfinite,
                    cJSON **root)
{
    buffer checked = {0};
    status result = json_check(size ? text : "", size, max_values, allow_nonfinite, &checked);
    cJSON *tree = result == STATUS_OK ? cJSON_ParseWithLength(checked.data, checked.size) : NULL;
    buffer_free(&checked);
    TRY(result);
    if (!tree)
        return FAIL(STATUS_SYSTEM, "out of memory for %zu bytes of JSON", size);

    uint8_t hash_key[crypto_shorthash_KEYBYTES];
    crypto_shorthash_keygen(hash_key);
    finish_tree(tree, hash_key);
    *root = tree;
    return STATUS_OK;
}

status json_parse(const char *text, size_t size, size_t max_values, cJSON **root)
{
    return parse(text, size, max_values, false, root);
}

status json_parse_string(const char *tree_string, size_t max_values, cJSON **root)
{
    buffer text = {0};
    json_append_bytes(&text, tree_string);
    status result = json_parse(text.data, text.size, max_values, root);
    buffer_free(&text);
    return result;
}

static status parse_object(const buffer *text, cJSON **root)
{
    cJSON *tree;
    TRY(parse(text->data, text->size, FILE_MAX_VALUES, true, &tree));
    if (!cJSON_IsObject(tree)) {
        cJSON_Delete(tree);
        return FAIL(STATUS_INVALID, "expected a JSON object");
    }
    *root = tree;
    return STATUS_OK;
}

status json_load(const char *folder, const char *name, cJSON **root)
{
    buffer text = {0};
    status result = file_read_text(folder, name, &text);
    if (result == STATUS_OK && (result = parse_object(&text, root)) != STATUS_OK)
        status_set_message("%s%s%s: %s", folder ? folder : "", folder ? "/" : "", name,
                           status_message());
    buffer_free(&text);
    return result;
}

status json_load_optional(const char *folder, const char *name, cJSON **root)
{
    status result = json_load(folder, name, root);
    return result == STATUS_NOT_FOUND ? STATUS_OK : result;
}

const cJSON *json_get(const cJSON *object, const char *key)
{
    if (!cJSON_IsObject(object))
        return NULL;
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsNull(member) ? NULL : member;
}

const char *json_get_text(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(json_get(object, key));
    return text ? text : "";
}

void json_set(cJSON *object, const char *key, cJSON *value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    cJSON_AddItemToObject(object, key, value);
}

void json_update(cJSON *object, const cJSON *changes)
{
    const cJSON *member;
    cJSON_ArrayForEach (member, changes)
        json_set(object, member->string, cJSON_Duplicate(member, true));
}

size_t json_count_values(const cJSON *value)
{
    size_t count = 1;
    for (const cJSON *item = value->child; item; item = item->next)
        count += json_count_values(item);
    return count;
}

bool json_to_int64(const cJSON *node, int64_t *value)
{
    if (!cJSON_IsNumber(node))
        return false;
    /* Past 2^53 a double skips whole numbers, but a long double holds all 64 bits. */
    long double exact = node->valuedouble;
    if (fabsl(exact) >= 0x1p53L && node->valuestring)
        exact = strtold(node->valuestring, NULL);
    if (!(exact >= -0x1p63L && exact < 0x1p63L) || exact != (long double)(int64_t)exact)
        return false;
    *value = (int64_t)exact;
    return true;
}

void json_append_bytes(buffer *out, const char *tree_string)
{
    for (const char *nul; (nul = strstr(tree_string, JSON_NUL));) {
        buffer_append(out, tree_string, nul - tree_string);
        buffer_putc(out, '\0');
        tree_string = nul + strlen(JSON_NUL);
    }
    buffer_puts(out, tree_string);
}
