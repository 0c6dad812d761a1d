#include "router/chat/text.h"

#include "base/mem.h"

void chat_text_append(chat_text *text, chat_kind kind, const char *bytes, size_t size)
{
    if (size == 0)
        return;
    if (!text->run_count || kind == CHAT_CALL || kind != text->runs[text->run_count - 1].kind) {
        if (text->run_count == text->run_capacity) {
            text->run_capacity = 2 * text->run_capacity + 1;
            text->runs = mem_resize(text->runs, text->run_capacity, sizeof *text->runs);
        }
        text->call_count += kind == CHAT_CALL;
        text->runs[text->run_count++] = (chat_run){kind, text->call_count, text->bytes.size, 0};
    }
    buffer_append(&text->bytes, bytes, size);
    text->runs[text->run_count - 1].end = text->bytes.size;
}

void chat_text_forget(chat_text *text)
{
    buffer_truncate(&text->bytes, 0);
    text->run_count = 0;
}

void chat_text_free(chat_text *text)
{
    buffer_free(&text->bytes);
    free(text->runs);
}

chat_run chat_text_run_at(const chat_text *text, size_t from, size_t to)
{
    size_t low = 0, high = text->run_count - 1;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (text->runs[middle].end <= from)
            low = middle + 1;
        else
            high = middle;
    }
    chat_run run = text->runs[low];
    run.start = from;
    run.end = MIN(run.end, to);
    return run;
}
