/* stop.h: cuts a text that arrives in pieces at the first stop string, in linear time.
 *
 * The string that ends first wins, and of those the longest, so the result does not depend on
 * where the pieces break. Text that may yet become a stop string is held back. */
#ifndef ROUTER_CHAT_STOP_H
#define ROUTER_CHAT_STOP_H

#include <stdbool.h>

#include "base/buffer.h"

typedef struct chat_stop chat_stop;

/* No string is empty, and all outlive the stage. With `keep`, the text ends after the string that
 * stopped it, not before. */
chat_stop *chat_stop_create(const buffer *strings, size_t count, bool keep);
void chat_stop_destroy(chat_stop *stop);

/* Appends what is now safe to send. Returns the string that has ended the text, or NULL. */
const buffer *chat_stop_push(chat_stop *stop, const char *piece, size_t size, buffer *text);

/* Appends what is held back, when the text ends without a stop string. */
void chat_stop_flush(chat_stop *stop, buffer *text);

#endif
