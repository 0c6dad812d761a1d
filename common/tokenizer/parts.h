/* parts.h: what a tokenizer is made of, in the order that a text passes through. */
#ifndef TOKENIZER_PARTS_H
#define TOKENIZER_PARTS_H

#include "tokenizer/added.h"
#include "tokenizer/bpe.h"
#include "tokenizer/split.h"
#include "tokenizer/words.h"

typedef enum { ROLE_BOS, ROLE_EOS, ROLE_PAD, ROLE_UNK, ROLE_COUNT } tokenizer_role_index;

struct tokenizer {
    added_set raw_added; /* Looked for in the text as it came. */
    bool nfc;
    added_set normalized_added; /* Looked for between those, once that is normalized. */
    split_chain split;
    word_table words;
    bpe bpe;
    token_list before, after; /* What add_special puts round the text. */

    vocabulary vocabulary;
    uint32_t roles[ROLE_COUNT];
};

#endif
