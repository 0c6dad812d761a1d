#include "tests/emulator/runtime/cards.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const card_model models[] = {
    {"V100", "Emulated V100", 70, 0, 2, 96 << 10},
    {"T4", "Emulated T4", 75, 75, 2, 64 << 10},
    {"A100", "Emulated A100", 80, 80, 4, 163 << 10},
    {"A10", "Emulated A10", 86, 80, 3, 99 << 10},
    {"L4", "Emulated L4", 89, 89, 3, 99 << 10},
    {"H100", "Emulated H100", 90, 90, 4, 227 << 10},
    {"RTX5090", "Emulated RTX 5090", 120, 89, 5, 99 << 10},
};

static const card_model *visible[MAX_CARDS];
static int visible_count;

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

static const card_model *model_named(const char *key, size_t length)
{
    for (size_t i = 0; i < sizeof models / sizeof *models; i++)
        if (strlen(models[i].key) == length && memcmp(models[i].key, key, length) == 0)
            return &models[i];
    fprintf(stderr, "emulation: EMULATED_GPU names an unknown card, %.*s\n", (int)length, key);
    abort();
}

static void find_cards(void)
{
    const card_model *installed[MAX_CARDS];
    int count = 0;
    const char *list = setting("EMULATED_GPU", "H100");
    while (*list && strcmp(list, "none") != 0 && count < MAX_CARDS) {
        size_t length = strcspn(list, ",");
        installed[count++] = model_named(list, length);
        list += length + (list[length] == ',');
    }

    /* The list counts up to its first entry that names no card. */
    list = setting("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15");
    while (visible_count < count) {
        char *end;
        long index = strtol(list, &end, 10);
        if (end == list || index < 0 || index >= count)
            break;
        visible[visible_count++] = installed[index];
        list = end + (*end == ',');
    }
}

int cards_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_cards);
    return visible_count;
}

const card_model *cards_get(int ordinal)
{
    return ordinal >= 0 && ordinal < cards_count() ? visible[ordinal] : NULL;
}

size_t cards_memory_bytes(void)
{
    return strtoull(setting("EMULATED_MEMORY_MIB", "256"), NULL, 10) << 20;
}

int cards_driver_version(void)
{
    const char *version = getenv("EMULATED_DRIVER");
    return version ? (int)strtol(version, NULL, 10) : CUDART_VERSION;
}
