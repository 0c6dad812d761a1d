/* reply.h: a chat's reply as a row of blocks, which is how both dialects see it. A stream is
 *
 *     begin (open add* close)* end
 *
 * and may fail at any point after its beginning. Events are made only when the caller asks, from
 * text that the choice keeps to the end, so a slow reader costs no more than a fast one. */
#ifndef ROUTER_DIALECTS_REPLY_H
#define ROUTER_DIALECTS_REPLY_H

#include "router/dialects/dialect.h"

/* Its pointers last until the response takes more output. */
struct dialect_block {
    size_t index, next_run;
    chat_kind kind;   /* A call and its arguments are one block, of the kind CHAT_CALL. */
    const char *name; /* Of a call's function. */
    size_t name_size;
    const char *text; /* Or a call's arguments. */
    size_t size;
    bool is_done; /* The model went on to another, or ended the reply itself. */
};

enum { DIALECT_TAG_BYTES = 12 };

/* Zeroed, it can be freed. Only dialects look inside. One thread at a time. */
struct dialect_reply {
    const dialect *dialect;
    openai_response *response;
    const openai_choice *choice;
    char *id;
    time_t created;
    char tag[2 * DIALECT_TAG_BYTES + 1]; /* Random, as the client may choose the id. */

    buffer echo;         /* For the dialect: members of the reply that repeat the request's. */
    bool has_eager_tool; /* For the dialect too, as is the next. */
    size_t event_count;

    bool has_begun, is_open;
    dialect_block closed; /* The last that the stream has closed. */
    size_t sent_size;     /* Of the text of the one after it. */
};

void dialect_reply_init(dialect_reply *reply, const dialect *d);
void dialect_reply_free(dialect_reply *reply);

/* The response must outlive the reply, and be written by nobody else. */
void dialect_reply_attach(dialect_reply *reply, openai_response *response);

/* As openai_response_write and openai_response_write_events. */
void dialect_reply_write(const dialect_reply *reply, buffer *json);
bool dialect_reply_write_events(dialect_reply *reply, size_t enough_bytes, buffer *events);

/* The rest is for the dialects' writers. */

/* Moves on to the next block, if there is one yet. A zeroed block comes before the first. */
bool dialect_next_block(const dialect_reply *reply, dialect_block *block);

bool dialect_reply_is_cut(const dialect_reply *reply); /* By max_tokens, or the context. */
size_t dialect_reply_reasoning_count(const dialect_reply *reply); /* In tokens. */

/* Appends the members "id" and "model". */
void dialect_write_identity(const dialect_reply *reply, buffer *json);

/* Appends a JSON string that no other block of any reply has. */
void dialect_write_block_id(const dialect_reply *reply, const char *prefix,
                            const dialect_block *block, buffer *json);

/* Between them go the members of the event's object after "type", each behind a comma. */
void dialect_open_event(const char *type, buffer *events);
void dialect_close_event(buffer *events);

#endif
