/* turn.h: gathers the pieces of a conversation into a chat's messages. A dialect lists reasoning,
 * text and calls one after another, where a chat has them in one message. */
#ifndef ROUTER_DIALECTS_TURN_H
#define ROUTER_DIALECTS_TURN_H

#include "base/json.h"

/* The message that is being gathered. The caller appends to its buffers. */
typedef struct {
    cJSON *chat, *messages;
    const char *role; /* NULL between messages. */
    buffer text, reasoning;
    cJSON *calls;
} dialect_turn;

dialect_turn dialect_turn_start(cJSON *chat);

/* Goes on with the message if it has that role, and else begins another. */
void dialect_turn_as(dialect_turn *turn, const char *role);

/* Adds the message to the chat. NULL if there is none. */
cJSON *dialect_turn_end(dialect_turn *turn);

/* Takes the arguments. */
void dialect_turn_call(dialect_turn *turn, const char *id, const char *name, cJSON *arguments);

/* Adds a tool's message, from the text in one member of the result and the id in another. */
status dialect_turn_result(dialect_turn *turn, const cJSON *result, const char *id_name,
                           const char *text_name);

/* Ends the last message, and frees the turn. If that may be continued and is the assistant's text,
 * the reply goes on from it. */
void dialect_turn_finish(dialect_turn *turn, bool may_continue);

#endif
