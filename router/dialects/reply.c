#include "router/dialects/reply.h"

#include <sodium.h>
#include <string.h>

#include "base/mem.h"
#include "base/utf8.h"

enum {
    MAX_DELTA_BYTES = 4 << 10, /* For a client that is behind. Others get a token at a time. */
    MAX_FILLER_BYTES = 16,
};

void dialect_reply_init(dialect_reply *r, const dialect *d)
{
    *r = (dialect_reply){.dialect = d, .created = time(NULL)};
    uint8_t random[DIALECT_TAG_BYTES];
    randombytes_buf(random, sizeof random);
    sodium_bin2hex(r->tag, sizeof r->tag, random, sizeof random);
}

void dialect_reply_free(dialect_reply *r)
{
    buffer_free(&r->echo);
    free(r->id);
}

void dialect_reply_attach(dialect_reply *r, openai_response *response)
{
    r->response = response;
    r->choice = openai_response_first_choice(response);
    /* The log knows the request as chatcmpl-X. */
    const char *id = openai_response_id(response);
    r->id = mem_printf("%s_%s", r->dialect->id_prefix, id + strcspn(id, "-") + 1);
}

static bool has_finished(const dialect_reply *r)
{
    return r->choice->finish != TOKEN_FINISH_NONE;
}

bool dialect_reply_is_cut(const dialect_reply *r)
{
    return r->choice->finish == TOKEN_FINISH_LENGTH;
}

size_t dialect_reply_reasoning_count(const dialect_reply *r)
{
    const openai_choice *c = r->choice;
    if (!c->text.run_count || c->text.runs[0].kind != CHAT_REASONING)
        return 0;
    size_t count = 1;
    while (count < c->count && c->entries[count - 1].text_end < c->text.runs[0].end)
        count++;
    return count;
}

/* The line breaks that a model puts round its calls deserve no block. Until the reply has finished,
 * any such text may yet turn out to be that, or grow. */
static bool is_filler(const dialect_reply *r, const chat_run *run)
{
    const chat_text *text = &r->choice->text;
    size_t size = run->end - run->start;
    return run->kind == CHAT_CONTENT && (text->call_count || !has_finished(r)) &&
           size <= MAX_FILLER_BYTES && strspn(text->bytes.data + run->start, " \n") >= size;
}

bool dialect_next_block(const dialect_reply *r, dialect_block *block)
{
    const chat_text *text = &r->choice->text;
    size_t at = block->next_run, index = at ? block->index + 1 : 0;
    if (at < text->run_count && is_filler(r, &text->runs[at]))
        at++;
    /* Clients take it that there is a block, so a reply with no text has an empty one. */
    static const chat_run nothing = {.kind = CHAT_CONTENT};
    if (at >= MAX(text->run_count, (size_t)has_finished(r)))
        return false;
    chat_run run = text->run_count ? text->runs[at] : nothing;

    const char *bytes = buffer_text(&text->bytes);
    *block = (dialect_block){index, at + 1, .kind = run.kind};
    if (run.kind == CHAT_CALL) {
        block->name = bytes + run.start;
        block->name_size = run.end - run.start;
        bool has_arguments = at + 1 < text->run_count && text->runs[at + 1].kind == CHAT_ARGUMENTS;
        run = has_arguments ? text->runs[block->next_run++] : nothing;
    }
    block->text = bytes + run.start;
    block->size = run.end - run.start;
    block->is_done =
        block->next_run < text->run_count ||
        (r->choice->finish == TOKEN_FINISH_STOP && !chat_parser_is_in_call(r->choice->parser));
    return true;
}

void dialect_reply_write(const dialect_reply *r, buffer *json)
{
    r->dialect->write_whole(r, json);
}

static void add_piece(dialect_reply *r, const dialect_block *block, buffer *events)
{
    size_t end = MIN(r->sent_size + MAX_DELTA_BYTES, block->size);
    while (end < block->size && utf8_continues(block->text[end]))
        end--;
    r->dialect->add(r, block, block->text + r->sent_size, end - r->sent_size, events);
    r->sent_size = end;
}

/* Takes one step in a block. False if none is due. */
static bool write_of_block(dialect_reply *r, buffer *events)
{
    dialect_block block = r->closed;
    if (!dialect_next_block(r, &block))
        return false;
    if (!r->is_open) {
        r->dialect->open(r, &block, events);
        r->is_open = true;
        r->sent_size = 0;
    } else if (r->sent_size < block.size) {
        add_piece(r, &block, events);
    } else if (block.is_done || has_finished(r)) {
        r->dialect->close(r, &block, events);
        r->is_open = false;
        r->closed = block;
    } else {
        return false;
    }
    return true;
}

bool dialect_reply_write_events(dialect_reply *r, size_t enough_bytes, buffer *events)
{
    const openai_error *error = openai_response_error(r->response);
    if (!r->has_begun) {
        /* Only the first token tells how much of the prompt was cached. */
        if (!error && !r->choice->count && !has_finished(r))
            return false;
        r->dialect->begin(r, events);
        r->has_begun = true;
    }
    do {
        if (events->size > enough_bytes)
            return false;
    } while (write_of_block(r, events));

    if (error)
        r->dialect->fail(r, error, events);
    else if (has_finished(r))
        r->dialect->end(r, events);
    return error || has_finished(r);
}

void dialect_write_identity(const dialect_reply *r, buffer *json)
{
    buffer_puts(json, "\"id\":");
    json_write_text(json, r->id);
    buffer_puts(json, ",\"model\":");
    json_write_text(json, r->choice->request->model->names->items[0]);
}

void dialect_write_block_id(const dialect_reply *r, const char *prefix, const dialect_block *block,
                            buffer *json)
{
    buffer_printf(json, "\"%s_%s%zu\"", prefix, r->tag, block->index);
}

void dialect_open_event(const char *type, buffer *events)
{
    buffer_printf(events, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

void dialect_close_event(buffer *events)
{
    buffer_puts(events, "}\n\n");
}
