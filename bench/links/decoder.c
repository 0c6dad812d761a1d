#include "bench/links/decoder.h"

#include <string.h>

#include "base/clock.h"
#include "base/mem.h"

/* Each request has the version of this exchange in it. */
#define HAS_MODEL "links 1 has model"
#define START "links 1 start\n"
#define IS_RUNNING "links 1 is running"

static const uint64_t ANSWER_NS = 30 * NS_PER_S;

static bool is_allowed(const char *line)
{
    static const char *const flags[] = {"--router=",    "--kv-listen=",  "--kv-transport=",
                                        "--kv-device=", "--kv-streams=", "--kv-gid-index="};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (!strncmp(line, flags[i], strlen(flags[i])))
            return true;
    return false;
}

status links_decoder_read_words(const char *lines, buffer *words)
{
    for (size_t size; *lines; lines += size + (lines[size] == '\n')) {
        size = strcspn(lines, "\n");
        if (!is_allowed(lines))
            return FAIL(STATUS_INVALID, "'%.*s' is for the listener's own command line",
                        (int)MIN(size, 80), lines);
        buffer_add_word(words, "%.*s", (int)size, lines);
    }
    return STATUS_OK;
}

static status start(const links_worker *worker, bench_process *decoded, const char *lines)
{
    buffer words = {0};
    buffer_append(&words, worker->model_words.data, worker->model_words.size);
    buffer_append(&words, worker->engine_words.data, worker->engine_words.size);
    bench_process_stop(decoded);
    status result = links_decoder_read_words(lines, &words);
    if (result == STATUS_OK)
        result = bench_process_start(decoded, "decoded", &words);
    buffer_free(&words);
    return result;
}

status links_decoder_answer(const links_worker *worker, bench_process *decoded, const char *request)
{
    if (worker->model_words.size == 0)
        return FAIL(STATUS_UNSUPPORTED,
                    "the listener has no weights to serve; start it with the same MODEL, or give "
                    "this end only --shape");
    if (!strcmp(request, HAS_MODEL))
        return STATUS_OK;
    if (!strncmp(request, START, strlen(START)))
        return start(worker, decoded, request + strlen(START));
    if (!strcmp(request, IS_RUNNING) && decoded->name)
        return bench_process_check(decoded);
    return FAIL(STATUS_UNSUPPORTED, "the listener does not know this request; run the same release "
                                    "of baton at both ends");
}

static status ask(bench_far *far, const char *request)
{
    buffer reply = {0};
    status result = bench_far_ask(far, request, ANSWER_NS, &reply);
    buffer_free(&reply);
    return result;
}

status links_decoder_check_model(bench_far *far)
{
    return ask(far, HAS_MODEL);
}

status links_decoder_start(bench_far *far, const buffer *words)
{
    buffer request = {0};
    buffer_puts(&request, START);
    for (size_t i = 0; i < words->size; i++)
        buffer_putc(&request, words->data[i] ? words->data[i] : '\n');
    status result = ask(far, request.data);
    buffer_free(&request);
    return result;
}

status links_decoder_check(bench_far *far)
{
    return ask(far, IS_RUNNING);
}
