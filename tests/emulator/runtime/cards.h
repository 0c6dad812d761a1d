/* cards.h: the machine that the environment describes, for the runtime and the driver alike. */
#ifndef TESTS_EMULATOR_RUNTIME_CARDS_H
#define TESTS_EMULATOR_RUNTIME_CARDS_H

#include <stddef.h>

enum { MAX_CARDS = 16 };

typedef struct {
    const char *key, *name;
    int capability;
    int arch; /* Of the kernels that it runs; 0 if none was compiled for it. */
    int sm_count;
    int shared_bytes;
} card_model;

/* The visible cards. */
int cards_count(void);
const card_model *cards_get(int ordinal); /* NULL if there is no such card. */

size_t cards_memory_bytes(void);
int cards_driver_version(void);

#endif
