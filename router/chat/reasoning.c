#include "router/chat/reasoning.h"

#include "router/chat/jinja/jinja.h"
#include "router/chat/marker.h"

/* How the last tag in a text leaves things, or `otherwise` if it has none. */
static chat_thinking after_last_tag(const char *start, const char *end, chat_thinking otherwise)
{
    while ((end = memrchr(start, '>', end - start))) {
        if (chat_marker_ends(CHAT_THINK_OPEN, start, end + 1 - start))
            return CHAT_THINKING_BEGUN;
        if (chat_marker_ends(CHAT_THINK_CLOSE, start, end + 1 - start))
            return CHAT_THINKING_NONE;
    }
    return otherwise;
}

chat_thinking chat_reasoning_foresee(chat_reasoning_style style, const buffer *prompt,
                                     const chat_turn *turn)
{
    if (style == CHAT_REASONING_NONE)
        return CHAT_THINKING_NONE;
    const char *start = buffer_text(prompt), *end = start + prompt->size;
    const char *said = turn->continued ? buffer_text(turn->continued) : "";
    const char *said_end = said + (turn->continued ? turn->continued->size : 0);
    jinja_trim(&start, &end);
    jinja_trim(&said, &said_end);
    if (said_end - said <= end - start) {
        end -= said_end - said;
        jinja_trim(&start, &end);
    }

    bool is_open = chat_marker_ends(CHAT_THINK_OPEN, start, end - start);
    if (is_open || said < said_end)
        return after_last_tag(said, said_end, is_open ? CHAT_THINKING_BEGUN : CHAT_THINKING_NONE);
    if (chat_marker_ends(CHAT_THINK_CLOSE, start, end - start))
        return CHAT_THINKING_NONE;
    /* DeepSeek's templates put a tool's result inside the assistant's turn, past its reasoning. */
    if (turn->wants_no_thinking || (style == CHAT_REASONING_R1 && turn->is_tool_result))
        return CHAT_THINKING_POSSIBLE;
    return style == CHAT_REASONING_R1 ? CHAT_THINKING_BEGUN : CHAT_THINKING_EXPECTED;
}

void chat_reasoning_init(chat_reasoning *r, const chat_parsing *parsing)
{
    *r = (chat_reasoning){
        .parsing = parsing,
        .state = parsing->thinking == CHAT_THINKING_NONE ? REASONING_OVER : REASONING_BEFORE,
        .awaits_gate = parsing->has_gate,
    };
}

void chat_reasoning_free(chat_reasoning *r)
{
    buffer_free(&r->held);
}

bool chat_reasoning_needs(const chat_reasoning *r, const char *token, size_t size)
{
    return r->state <= REASONING_WITHIN && (chat_marker_is(CHAT_THINK_OPEN, token, size) ||
                                            chat_marker_is(CHAT_THINK_CLOSE, token, size));
}

void chat_reasoning_see(chat_reasoning *r, uint32_t token)
{
    r->awaits_gate &= token != r->parsing->gate;
}

/* What was held is no marker after all. */
static void release(chat_reasoning *r, chat_text *text, buffer *answer)
{
    if (r->state == REASONING_BEFORE && r->parsing->thinking == CHAT_THINKING_BEGUN)
        r->state = REASONING_WITHIN;
    if (r->state != REASONING_WITHIN) {
        r->state = REASONING_OVER;
        if (r->held.size)
            buffer_append(answer, r->held.data, r->held.size);
    } else if (!r->parsing->hides_reasoning) {
        chat_text_append(text, CHAT_REASONING, r->held.data, r->held.size);
    }
    buffer_truncate(&r->held, 0);
    r->blank_count = 0;
}

static void pass_marker(chat_reasoning *r, const char *marker)
{
    if (strcmp(marker, CHAT_THINK_OPEN) == 0)
        r->state = REASONING_WITHIN;
    else if (strcmp(marker, CHAT_THINK_CLOSE) == 0 && r->parsing->is_constrained)
        r->state = REASONING_GAP;
    else
        r->state = REASONING_OVER;
    buffer_truncate(&r->held, 0);
    r->blank_count = 0;
}

/* Holds the byte if it carries on a marker that may come now. */
static bool try_markers(chat_reasoning *r, char byte)
{
    const char *markers[] = {
        r->state == REASONING_BEFORE ? CHAT_THINK_OPEN : NULL,
        r->state == REASONING_GAP ? CHAT_THINK_GAP
        : r->awaits_gate          ? NULL
                                  : CHAT_THINK_CLOSE,
    };
    buffer_putc(&r->held, byte);
    const char *mark = r->held.data + r->blank_count;
    size_t size = r->held.size - r->blank_count;
    for (int i = 0; i < 2; i++) {
        if (chat_marker_starts_with(markers[i], mark, size)) {
            if (!markers[i][size])
                pass_marker(r, markers[i]);
            return true;
        }
    }
    if (r->state == REASONING_BEFORE && size == 1 && chat_is_blank(byte) &&
        r->blank_count < CHAT_MAX_BLANKS) {
        r->blank_count++;
        return true;
    }
    buffer_truncate(&r->held, r->held.size - 1);
    return false;
}

void chat_reasoning_push(chat_reasoning *r, const char *piece, size_t size, chat_text *text,
                         buffer *answer)
{
    size_t at = 0;
    while (at < size && r->state != REASONING_OVER) {
        if (try_markers(r, piece[at])) {
            at++;
            continue;
        }
        /* A byte that broke off one marker may start the next, so it is tried again. */
        if (r->held.size == 0)
            buffer_putc(&r->held, piece[at++]);
        release(r, text, answer);
    }
    if (at < size)
        buffer_append(answer, piece + at, size - at);
}

void chat_reasoning_finish(chat_reasoning *r, chat_text *text, buffer *answer)
{
    if (r->state != REASONING_GAP)
        release(r, text, answer);
}
