#include "tests/support/text_walk.h"

#include <assert.h>

#include "grammar/grammar.h"
#include "tests/support/byte_model.h"

bool text_walk_accepts(const buffer *program, const char *text, size_t size)
{
    grammar_matcher *m;
    status result = grammar_matcher_create(NULL, program->data, program->size, &m);
    assert(result == STATUS_OK);
    bool accepts =
        grammar_matcher_take_bytes(m, text, size) == STATUS_OK && grammar_matcher_is_complete(m);
    grammar_matcher_destroy(m);
    return accepts;
}

static bool allows(const uint32_t *mask, unsigned byte)
{
    return byte < 256 && mask[byte / 32] >> byte % 32 & 1;
}

/* Each run of allowed bytes is as likely as another, and its ends most of all: faults lie there. */
static int any_byte(const uint32_t *mask, dice *d)
{
    unsigned first[128], last[128], count = 0;
    for (unsigned byte = 0; byte < 256; byte++) {
        if (allows(mask, byte) && !allows(mask, byte - 1))
            first[count] = byte;
        if (allows(mask, byte) && !allows(mask, byte + 1))
            last[count++] = byte;
    }
    if (count == 0)
        return -1;
    unsigned run = dice_below(d, count), way = dice_below(d, 3);
    return way == 0 ? first[run] : way == 1 ? last[run] : dice_between(d, first[run], last[run]);
}

static int closing_byte(const uint32_t *mask)
{
    for (const char *at = "]}\",n"; *at; at++)
        if (allows(mask, *at) && !(*at != '"' && allows(mask, 0xc3)))
            return *at;
    return -1;
}

bool text_walk_draw(const buffer *program, dice *d, int max_size, buffer *text)
{
    static grammar_vocabulary *bytes;
    if (!bytes)
        bytes = grammar_vocabulary_create(byte_model()->tokenizer, 256);
    grammar_matcher *m;
    status result = grammar_matcher_create(bytes, program->data, program->size, &m);
    assert(result == STATUS_OK);

    /* A walk grows keener to end as it goes. Some hold on to one byte, to reach 0.999... */
    uint32_t patience = 16 << dice_below(d, 7), habit = dice_one_in(d, 3) ? 16 : 1, mask[8];
    bool ended = false;
    for (int size = 0, byte = -1; size < max_size && !ended; size++) {
        if (grammar_matcher_fill_mask(m, mask) != STATUS_OK)
            break;
        bool keen = dice_below(d, patience + size) >= patience && !dice_one_in(d, 4);
        if (keen && closing_byte(mask) >= 0)
            byte = closing_byte(mask);
        else if (keen || !allows(mask, byte) || byte == '[' || dice_one_in(d, habit))
            byte = any_byte(mask, d);
        ended = grammar_matcher_is_complete(m) && (byte < 0 || keen);
        assert(ended || byte >= 0);
        if (!ended && grammar_matcher_take_token(m, byte) != STATUS_OK)
            break;
        if (!ended)
            buffer_putc(text, byte);
    }
    grammar_matcher_destroy(m);
    return ended;
}
