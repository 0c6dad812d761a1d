/* added.h: finds added tokens, such as <|im_start|>, which are taken out of a text whole before the
 * rest is cut into words. A zeroed set is empty. */
#ifndef TOKENIZER_ADDED_H
#define TOKENIZER_ADDED_H

#include "tokenizer/tokenizer.h"

/* Also the most steps that a search takes for one byte of text. */
enum { ADDED_MAX_BYTES = 256 };

typedef struct {
    uint32_t id;
    bool single_word;    /* Does not match next to a letter, digit or underscore. */
    bool lstrip, rstrip; /* Swallows the white space on that side. */
} added_token;

typedef struct {
    uint32_t roots[256]; /* A trie's nodes by first byte. Node 0 stands for none. */
    struct added_node *nodes;
    uint32_t count, capacity;
} added_set;

typedef struct {
    size_t start, end;
    uint32_t id;
} added_match;

/* The text is not empty. */
void added_insert(added_set *set, const char *text, size_t size, added_token token);
void added_free(added_set *set);

/* The leftmost, longest token of valid UTF-8 from an offset on. False if there is none. */
bool added_find(const added_set *set, const char *text, size_t size, size_t from,
                added_match *match);

#endif
