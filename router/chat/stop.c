#include "router/chat/stop.h"

#include <assert.h>
#include <stdint.h>

#include "base/mem.h"

/* Knuth-Morris-Pratt, once for each string. */
typedef struct {
    const buffer *string;
    uint32_t *borders; /* For each prefix, the longest shorter prefix that it ends with. */
    uint32_t matched;  /* The text so far ends with so many of the string's bytes. */
} matcher;

struct chat_stop {
    bool keep;
    /* What is held back is the start of some stop string, so it needs no copy. */
    const char *held;
    size_t held_size;
    size_t count;
    matcher matchers[];
};

static uint32_t advance(const matcher *m, uint32_t matched, char byte)
{
    while (matched > 0 && m->string->data[matched] != byte)
        matched = m->borders[matched];
    return matched + (m->string->data[matched] == byte);
}

chat_stop *chat_stop_create(const buffer *strings, size_t count, bool keep)
{
    chat_stop *stop = mem_alloc(1, sizeof *stop + count * sizeof(matcher));
    stop->keep = keep;
    stop->count = count;
    for (size_t i = 0; i < count; i++) {
        assert(strings[i].size > 0);
        matcher *m = &stop->matchers[i];
        m->string = &strings[i];
        m->borders = mem_alloc(strings[i].size, sizeof *m->borders);
        for (size_t size = 2; size < strings[i].size; size++)
            m->borders[size] = advance(m, m->borders[size - 1], strings[i].data[size - 1]);
    }
    return stop;
}

void chat_stop_destroy(chat_stop *stop)
{
    for (size_t i = 0; i < stop->count; i++)
        free(stop->matchers[i].borders);
    free(stop);
}

/* Appends so many bytes of what was held back, followed by the piece. */
static void release(const chat_stop *stop, const char *piece, size_t size, buffer *text)
{
    size_t from_held = MIN(size, stop->held_size);
    buffer_append(text, stop->held, from_held);
    buffer_append(text, piece, size - from_held);
}

/* Returns the longest string that this byte completes. */
static const buffer *feed(chat_stop *stop, char byte)
{
    const buffer *found = NULL;
    for (matcher *m = stop->matchers; m < stop->matchers + stop->count; m++) {
        m->matched = advance(m, m->matched, byte);
        if (m->matched == m->string->size && (!found || m->matched > found->size))
            found = m->string;
    }
    return found;
}

const buffer *chat_stop_push(chat_stop *stop, const char *piece, size_t size, buffer *text)
{
    for (size_t i = 0; i < size; i++) {
        const buffer *found = feed(stop, piece[i]);
        if (found) {
            release(stop, piece, stop->held_size + i + 1 - (stop->keep ? 0 : found->size), text);
            stop->held_size = 0;
            return found;
        }
    }

    const char *held = NULL;
    size_t held_size = 0;
    for (matcher *m = stop->matchers; !stop->keep && m < stop->matchers + stop->count; m++) {
        if (m->matched > held_size) {
            held = m->string->data;
            held_size = m->matched;
        }
    }
    release(stop, piece, stop->held_size + size - held_size, text);
    stop->held = held;
    stop->held_size = held_size;
    return NULL;
}

void chat_stop_flush(chat_stop *stop, buffer *text)
{
    buffer_append(text, stop->held, stop->held_size);
    stop->held_size = 0;
}
