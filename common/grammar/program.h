/* program.h: terms as bytes.
 *
 * A program is "BG", a version byte, and then numbers in LEB128: the root, and for each term from
 * number 2 on its kind and its x, y and z, as far as the kind uses them. */
#ifndef GRAMMAR_PROGRAM_H
#define GRAMMAR_PROGRAM_H

#include "grammar/terms.h"

/* Leaves most of a matcher's store for its states, and fits GRAMMAR_MAX_PROGRAM_BYTES. */
enum { PROGRAM_MAX_TERMS = 400000 };

/* Appends the terms that the root needs. */
void program_write(const term_store *s, grammar_node root, buffer *program);

/* Reads any bytes into a new store. Parts that have no text, such as a rule that never ends, become
 * GRAMMAR_NOTHING. STATUS_INVALID: so does the root, or the program is damaged or too large. */
status program_load(term_store *s, const void *program, size_t size, grammar_node *root);

#endif
