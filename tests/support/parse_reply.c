#include "tests/support/parse_reply.h"

#include <assert.h>

#include "base/mem.h"
#include "base/utf8.h"

static void check_growth(const chat_text *text, size_t from)
{
    for (chat_run run; from < text->bytes.size; from = run.end) {
        run = chat_text_run_at(text, from, text->bytes.size);
        for (size_t at = run.start, length; at < run.end; at += length) {
            bool is_whole = utf8_measure(text->bytes.data + at, run.end - at, &length);
            assert(is_whole);
        }
    }
    assert(!text->run_count || text->runs[text->run_count - 1].kind != CHAT_CALL);
}

static void describe(const chat_text *text, buffer *out)
{
    for (size_t i = 0; i < text->run_count; i++) {
        const chat_run *run = &text->runs[i];
        assert(run->kind != CHAT_REASONING || i == 0);
        assert((run->kind == CHAT_ARGUMENTS) == (i > 0 && run[-1].kind == CHAT_CALL));
        buffer_printf(out, "%c(", "CRFA"[run->kind]);
        buffer_append(out, text->bytes.data + run->start, run->end - run->start);
        buffer_putc(out, ')');
    }
}

void parse_reply(const chat_parsing *parsing, const char *text, size_t size, size_t most_bytes,
                 dice *d, buffer *out)
{
    chat_parser *parser = chat_parser_create(parsing);
    chat_text parsed = {0};
    for (size_t at = 0, end; at < size; at = end) {
        end = most_bytes ? at + dice_between(d, 1, MIN(most_bytes, size - at)) : size;
        while (end < size && (text[end] & 0xc0) == 0x80)
            end++;
        size_t before = parsed.bytes.size;
        chat_parser_push(parser, text + at, end - at, &parsed);
        check_growth(&parsed, before);
    }
    size_t before = parsed.bytes.size;
    chat_parser_finish(parser, &parsed);
    check_growth(&parsed, before);
    describe(&parsed, out);
    buffer_puts(out, chat_parser_is_in_call(parser) ? "!" : "");
    chat_text_free(&parsed);
    chat_parser_destroy(parser);
}
