/* head.h: reads a function's name from the text between a call's opening and its arguments. */
#ifndef ROUTER_CHAT_HEAD_H
#define ROUTER_CHAT_HEAD_H

#include "base/buffer.h"
#include "router/chat/syntax.h"

/* Each returns false if the text is no such thing. Otherwise it has appended the name, and in
 * the last case also the arguments. */

/* Words round the syntax's separator, up to but without the `{` or the marker that ends them. */
bool chat_head_read_words(const chat_syntax *syntax, const char *text, size_t size, buffer *name);

/* A JSON object, up to and with the `{` of its arguments. */
bool chat_head_read_object(const char *text, size_t size, buffer *name);

/* A whole JSON object whose arguments come before its name, are a string, or are left out. */
bool chat_head_read_call(const chat_syntax *syntax, const char *text, size_t size, buffer *name,
                         buffer *arguments);

/* Whether a call's object may begin with the quoted key that this text ends with. */
bool chat_head_ends_in_key(const char *text, size_t size);

#endif
