/*   TEXT --marker--> HEAD --name, then {--> ARGUMENTS --}--> TAIL --,--> REST
 *    ^----------------'-------------------------'-------------'-----------'
 *
 * Each state takes one byte, and returns false to leave it to the state that it has entered. */
#include "router/chat/calls.h"

#include "base/mem.h"
#include "router/chat/head.h"
#include "router/chat/marker.h"

enum { MAX_WORDS_BYTES = 1024 }; /* Of a head that is not JSON. */

/* Enough of JSON to find where an object ends. */
typedef struct {
    size_t depth;
    bool in_string, is_escaped;
} scan;

struct chat_calls {
    const chat_parsing *parsing;
    const chat_syntax *syntax;
    enum { TEXT, HEAD, ARGUMENTS, TAIL, REST } state;
    buffer held;
    size_t start; /* In what is held: of a marker's first bytes, or of the head. */
    scan scan;
    bool saw_key, saw_object; /* In this head. */
    bool has_content, is_after_call, is_muted;
};

chat_calls *chat_calls_create(const chat_parsing *parsing)
{
    chat_calls *c = mem_alloc(1, sizeof *c);
    c->parsing = parsing;
    c->syntax = chat_syntax_of(parsing->tools);
    return c;
}

void chat_calls_destroy(chat_calls *c)
{
    buffer_free(&c->held);
    free(c);
}

bool chat_calls_needs(const chat_calls *c, const char *token, size_t size)
{
    const chat_syntax *s = c->syntax;
    bool found = chat_marker_is(s->lead, token, size) || chat_marker_is(s->open, token, size) ||
                 chat_marker_is(s->separator, token, size);
    for (int i = 0; i < CHAT_CLOSERS; i++)
        found |= chat_marker_is(s->closers[i], token, size);
    return found;
}

/* False for the start of a marker or a fence, by which the model has left its JSON unclosed. */
static bool scan_take(scan *s, char byte)
{
    if (s->in_string) {
        s->in_string = s->is_escaped || byte != '"';
        s->is_escaped = !s->is_escaped && byte == '\\';
        return true;
    }
    s->in_string = byte == '"';
    s->depth += (byte == '{') - (byte == '}');
    return byte != '<' && byte != '`';
}

static void drop_held(chat_calls *c)
{
    buffer_truncate(&c->held, 0);
    c->start = 0;
}

/* What was held is no call after all. */
static void release(chat_calls *c, chat_text *text)
{
    chat_text_append(text, CHAT_CONTENT, c->held.data, c->held.size);
    drop_held(c);
    c->state = TEXT;
    c->has_content = true;
    c->is_after_call = false;
}

static void begin_head(chat_calls *c)
{
    c->state = HEAD;
    c->start = c->held.size;
    c->scan = (scan){0};
    c->saw_key = c->saw_object = false;
}

/* Acts on a marker that ends what is held. False if that is not even the start of one. */
static bool try_markers(chat_calls *c)
{
    const chat_syntax *s = c->syntax;
    const char *mark = c->held.data + c->start;
    size_t size = c->held.size - c->start;
    if (chat_marker_starts_with(s->open, mark, size)) {
        if (!s->open[size])
            begin_head(c);
        return true;
    }
    if (chat_marker_starts_with(s->lead, mark, size) && c->start < CHAT_MAX_BLANKS) {
        if (!s->lead[size])
            c->start = c->held.size;
        return true;
    }
    for (int i = 0; i < CHAT_CLOSERS && c->is_after_call; i++) {
        if (chat_marker_starts_with(s->closers[i], mark, size)) {
            if (!s->closers[i][size])
                drop_held(c);
            return true;
        }
    }
    return false;
}

static bool take_text(chat_calls *c, char byte, chat_text *text)
{
    bool in_marker = c->start < c->held.size;
    if (!in_marker && byte == '{' && c->syntax->is_bare && (c->is_after_call || !c->has_content)) {
        begin_head(c);
        return false;
    }
    buffer_putc(&c->held, byte);
    bool is_looking = !c->parsing->calls_first || !c->has_content;
    if (is_looking && try_markers(c))
        return true;
    if (is_looking && !in_marker && chat_is_blank(byte) && c->start < CHAT_MAX_BLANKS) {
        c->start++;
        return true;
    }
    /* A byte that broke off one marker may start the next. */
    buffer_truncate(&c->held, c->held.size - in_marker);
    release(c, text);
    return !in_marker;
}

static void add_arguments(chat_calls *c, const char *bytes, size_t size, chat_text *text)
{
    if (!c->is_muted)
        chat_text_append(text, CHAT_ARGUMENTS, bytes, size);
}

/* Frees the name. Without arguments, those are still to come, but for their brace. */
static void announce(chat_calls *c, buffer *name, const buffer *arguments, chat_text *text)
{
    c->is_muted = c->parsing->one_call && text->call_count > 0;
    if (!c->is_muted)
        chat_text_append(text, CHAT_CALL, name->data, name->size);
    if (arguments && arguments->size)
        add_arguments(c, arguments->data, arguments->size, text);
    else
        add_arguments(c, "{}", arguments ? 2 : 1, text);
    buffer_free(name);
    drop_held(c);
    c->state = arguments ? TEXT : ARGUMENTS;
    c->scan = (scan){.depth = 1};
    c->is_after_call = true;
}

static bool take_words(chat_calls *c, char byte, chat_text *text)
{
    buffer_putc(&c->held, byte);
    const char *head = c->held.data + c->start, *end = c->syntax->closers[0];
    size_t size = c->held.size - c->start;
    bool is_ended = chat_marker_ends(end, head, size);
    buffer name = {0};
    if ((is_ended || byte == '{') &&
        chat_head_read_words(c->syntax, head, size - (is_ended ? strlen(end) : 1), &name))
        announce(c, &name, is_ended ? &(buffer){0} : NULL, text);
    else if (is_ended || byte == '{' || size > MAX_WORDS_BYTES)
        release(c, text);
    return true;
}

static void end_object(chat_calls *c, chat_text *text)
{
    buffer name = {0}, arguments = {0};
    if (chat_head_read_call(c->syntax, c->held.data + c->start, c->held.size - c->start, &name,
                            &arguments))
        announce(c, &name, &arguments, text);
    else
        release(c, text);
    buffer_free(&arguments);
}

static bool take_object(chat_calls *c, char byte, chat_text *text)
{
    bool is_before = c->scan.depth == 0;
    if (c->held.size >= CHAT_MAX_HELD_BYTES || (is_before && byte != '{' && !chat_is_blank(byte)) ||
        !scan_take(&c->scan, byte)) {
        release(c, text);
        return false;
    }
    buffer_putc(&c->held, byte);
    if (is_before || c->scan.in_string)
        return true;

    const char *head = c->held.data + c->start;
    size_t size = c->held.size - c->start;
    buffer name = {0};
    if (c->scan.depth == 0) {
        end_object(c, text);
    } else if (c->syntax->is_bare && !c->saw_key && !chat_is_blank(byte)) {
        /* An answer in JSON should not have to wait for its own end. */
        c->saw_key = true;
        if (!chat_head_ends_in_key(head, size))
            release(c, text);
    } else if (byte == '{' && !c->saw_object) {
        c->saw_object = true; /* One try keeps this linear. */
        if (chat_head_read_object(head, size, &name))
            announce(c, &name, NULL, text);
    }
    return true;
}

static bool take_arguments(chat_calls *c, char byte, chat_text *text)
{
    if (!scan_take(&c->scan, byte)) {
        c->state = TEXT;
        return false;
    }
    add_arguments(c, &byte, 1, text);
    if (c->scan.depth == 0)
        c->state = c->syntax->separator ? TEXT : TAIL;
    return true;
}

/* The call's own object has yet to close, which a model may forget. */
static bool take_tail(chat_calls *c, char byte)
{
    if (chat_is_blank(byte))
        return true;
    c->state = byte == ',' ? REST : TEXT;
    c->scan.depth = 1;
    return byte == ',' || byte == '}';
}

/* Members after the arguments are of no use. */
static bool take_rest(chat_calls *c, char byte)
{
    bool taken = scan_take(&c->scan, byte);
    if (!taken || c->scan.depth == 0)
        c->state = TEXT;
    return taken;
}

static bool take(chat_calls *c, char byte, chat_text *text)
{
    switch (c->state) {
    case TEXT:
        return take_text(c, byte, text);
    case HEAD:
        return c->syntax->separator ? take_words(c, byte, text) : take_object(c, byte, text);
    case ARGUMENTS:
        return take_arguments(c, byte, text);
    case TAIL:
        return take_tail(c, byte);
    default:
        return take_rest(c, byte);
    }
}

void chat_calls_push(chat_calls *c, const char *piece, size_t size, chat_text *text)
{
    for (size_t at = 0; at < size;)
        at += take(c, piece[at], text);
}

void chat_calls_finish(chat_calls *c, chat_text *text)
{
    if (c->state == HEAD || (c->state == TEXT && !c->is_after_call))
        release(c, text);
}

bool chat_calls_is_in_arguments(const chat_calls *c)
{
    return c->state == ARGUMENTS && !c->is_muted;
}
