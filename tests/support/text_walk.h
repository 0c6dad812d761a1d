/* text_walk.h: tries texts against a grammar's program, and draws texts from it by its masks. */
#ifndef TESTS_SUPPORT_TEXT_WALK_H
#define TESTS_SUPPORT_TEXT_WALK_H

#include "base/buffer.h"
#include "tests/support/dice.h"

bool text_walk_accepts(const buffer *program, const char *text, size_t size);

/* Appends a text of the language, of JSON. False if the walk met one of the matcher's limits or
 * found no end within max_size. It aborts where a mask allows a byte that leads nowhere. */
bool text_walk_draw(const buffer *program, dice *d, int max_size, buffer *text);

#endif
