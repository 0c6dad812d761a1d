#include "worker/step_record.h"

#include "base/mem.h"
#include "wire/codec.h"

/* A sequence as it travels. Its rows follow those of the one before, and so do its new pages. */
typedef struct {
    engine_table table;
    uint32_t first_position, row_count;
} member;

typedef struct {
    const member *members;
    const uint32_t *pages, *tokens, *sample_rows;
    uint32_t member_count, page_count, token_count, sample_count;
    bool has_masks;
} record;

static void code_record(wire_codec *c, record *r)
{
    r->members = wire_codec_list(c, r->members, &r->member_count, sizeof *r->members);
    r->pages = wire_codec_list(c, r->pages, &r->page_count, sizeof *r->pages);
    r->tokens = wire_codec_list(c, r->tokens, &r->token_count, sizeof *r->tokens);
    r->sample_rows = wire_codec_list(c, r->sample_rows, &r->sample_count, sizeof *r->sample_rows);
    wire_codec_bool(c, &r->has_masks);
    wire_codec_finish(c);
}

static uint32_t new_page_count(const member *m, uint32_t page_tokens)
{
    uint32_t reached_count = howmany(m->first_position + m->row_count, page_tokens);
    return reached_count - MIN(reached_count, m->table.shown_count);
}

void worker_step_write(const engine_step *step, uint32_t page_tokens, bool with_tokens, buffer *out)
{
    const compute_batch *batch = &step->batch;
    arena memory = {0};
    buffer pages = {0};
    member *members = arena_alloc(&memory, batch->sequence_count, sizeof *members);
    for (uint32_t i = 0; i < batch->sequence_count; i++) {
        const compute_sequence *s = &batch->sequences[i];
        members[i] = (member){step->tables[i], s->first_position, s->row_count};
        buffer_append(&pages, s->pages + members[i].table.shown_count,
                      new_page_count(&members[i], page_tokens) * sizeof *s->pages);
    }
    uint32_t *sample_rows = arena_alloc(&memory, batch->sample_count, sizeof *sample_rows);
    for (uint32_t i = 0; i < batch->sample_count; i++)
        sample_rows[i] = batch->samples[i].row;

    record r = {
        .members = members,
        .member_count = batch->sequence_count,
        .pages = (const uint32_t *)pages.data,
        .page_count = pages.size / sizeof *r.pages,
        .tokens = batch->tokens,
        .token_count = with_tokens ? batch->row_count : 0,
        .sample_rows = sample_rows,
        .sample_count = batch->sample_count,
        .has_masks = step->guided_count > 0,
    };
    wire_codec c = wire_codec_writer(out);
    code_record(&c, &r);
    buffer_free(&pages);
    arena_free(&memory);
}

/* Reading steps */

typedef struct {
    uint32_t *pages; /* From its first use on: room for a whole context, so that it never moves. */
    uint32_t count;
} table;

struct worker_step_reader {
    engine_config config;
    bool with_tokens, with_samples;
    table *tables;
    uint32_t pending_count; /* The samples of the last step, if tokens may be pending. */

    /* A ring. */
    engine_step steps[ENGINE_MAX_STEPS];
    arena memories[ENGINE_MAX_STEPS];
    uint32_t next_step;
};

static status refuse(const char *problem)
{
    return FAIL(STATUS_INVALID, "%s", problem);
}

/* Moves the member's new pages from the front of the record's to its table. */
static status extend_table(worker_step_reader *r, const member *m, record *rest)
{
    const engine_config *config = &r->config;
    if (m->table.number >= engine_most_tables(config))
        return refuse("a page table's number is out of range");
    table *t = &r->tables[m->table.number];
    uint32_t count = new_page_count(m, config->page_tokens);
    if (m->table.shown_count > t->count || count > rest->page_count)
        return refuse("pages are missing from a table");

    if (!t->pages)
        t->pages = mem_alloc(howmany(config->max_context, config->page_tokens), sizeof *t->pages);
    for (t->count = m->table.shown_count; count; count--, rest->page_count--) {
        if (*rest->pages >= config->page_count)
            return refuse("a page is not in the pool");
        t->pages[t->count++] = *rest->pages++;
    }
    return STATUS_OK;
}

static status take_sequences(worker_step_reader *r, record from, arena *memory, compute_batch *to)
{
    const engine_config *config = &r->config;
    if (from.member_count == 0 || from.member_count > config->max_sequences)
        return refuse("it has no sequences, or too many");
    compute_sequence *sequences = arena_alloc(memory, from.member_count, sizeof *sequences);
    for (uint32_t i = 0; i < from.member_count; i++) {
        const member *m = &from.members[i];
        if (m->row_count == 0 || m->row_count > config->max_rows - to->row_count)
            return refuse("a sequence has no rows, or too many");
        if ((uint64_t)m->first_position + m->row_count > config->max_context)
            return refuse("a sequence is longer than the context");
        TRY(extend_table(r, m, &from));
        sequences[i] = (compute_sequence){to->row_count, m->row_count, m->first_position,
                                          r->tables[m->table.number].pages};
        to->row_count += m->row_count;
    }
    if (from.page_count)
        return refuse("pages are left over");
    to->sequences = sequences;
    to->sequence_count = from.member_count;
    to->overflowed = arena_alloc(memory, from.member_count, sizeof *to->overflowed);
    return STATUS_OK;
}

static status take_tokens(const worker_step_reader *r, const record *from, arena *memory,
                          compute_batch *to)
{
    if (from->token_count != (r->with_tokens ? to->row_count : 0))
        return refuse("its tokens do not match its rows");
    for (uint32_t i = 0; i < from->token_count; i++) {
        uint32_t token = from->tokens[i];
        if (token >= COMPUTE_PENDING ? token - COMPUTE_PENDING >= r->pending_count
                                     : token >= r->config.vocab_size)
            return refuse("a token is neither in the vocabulary nor being drawn");
    }
    to->tokens =
        r->with_tokens ? from->tokens : arena_alloc(memory, to->row_count, sizeof *to->tokens);
    return STATUS_OK;
}

static void await_nothing(void *user)
{
    (void)user;
}

static status take_samples(const worker_step_reader *r, const record *from, arena *memory,
                           compute_batch *to)
{
    if (from->sample_count > (r->with_samples ? to->row_count : 0))
        return refuse("it has too many samples");
    if (from->has_masks && from->sample_count == 0)
        return refuse("it has masks and no samples");
    compute_sample *samples = arena_alloc(memory, from->sample_count, sizeof *samples);
    for (uint32_t i = 0; i < from->sample_count; i++) {
        samples[i].row = from->sample_rows[i];
        if (samples[i].row >= to->row_count || (i && samples[i].row <= samples[i - 1].row))
            return refuse("a sample's row is out of range or out of order");
    }
    to->samples = samples;
    to->sample_count = from->sample_count;
    to->await_masks = from->has_masks ? await_nothing : NULL;
    return STATUS_OK;
}

status worker_step_read(worker_step_reader *r, const void *bytes, size_t size,
                        const engine_step **out)
{
    engine_step *step = &r->steps[r->next_step];
    arena *memory = &r->memories[r->next_step];
    r->next_step = (r->next_step + 1) % engine_most_steps(&r->config);
    *step = (engine_step){0};
    arena_free(memory);

    record from = {0};
    wire_codec c = wire_codec_reader(bytes, size, 0, memory);
    code_record(&c, &from);
    if (c.problem)
        return refuse(c.problem);
    TRY(take_sequences(r, from, memory, &step->batch));
    TRY(take_tokens(r, &from, memory, &step->batch));
    TRY(take_samples(r, &from, memory, &step->batch));
    if (r->config.depth > 1 && !engine_is_pipeline(&r->config))
        r->pending_count = from.sample_count;
    *out = step;
    return STATUS_OK;
}

worker_step_reader *worker_step_reader_create(const engine_config *config, bool with_tokens,
                                              bool with_samples)
{
    worker_step_reader *r = mem_alloc(1, sizeof *r);
    r->config = *config;
    r->with_tokens = with_tokens;
    r->with_samples = with_samples;
    r->tables = mem_alloc(engine_most_tables(config), sizeof *r->tables);
    return r;
}

void worker_step_reader_destroy(worker_step_reader *r)
{
    if (!r)
        return;
    for (uint32_t i = 0; i < ENGINE_MAX_STEPS; i++)
        arena_free(&r->memories[i]);
    for (uint32_t i = 0; i < engine_most_tables(&r->config); i++)
        free(r->tables[i].pages);
    free(r->tables);
    free(r);
}

/* News */

static void code_news(wire_codec *c, worker_news *news)
{
    news->kind = (worker_news_kind)wire_codec_number(c, news->kind, WORKER_NEWS_KIND_COUNT - 1);
    if (news->kind == WORKER_NEWS_GREETING)
        wire_codec_text(c, &news->greeting, WORKER_MAX_GREETING_BYTES);
    else if (news->kind == WORKER_NEWS_STORED)
        wire_codec_u32(c, &news->layer_count);
    else if (news->kind == WORKER_NEWS_ENDED)
        news->overflowed =
            wire_codec_list(c, news->overflowed, &news->overflowed_count, sizeof *news->overflowed);
    wire_codec_finish(c);
}

void worker_news_write(const worker_news *news, buffer *out)
{
    worker_news copy = *news;
    wire_codec c = wire_codec_writer(out);
    code_news(&c, &copy);
}

status worker_news_read(const void *bytes, size_t size, arena *memory, worker_news *out)
{
    worker_news news = {0};
    wire_codec c = wire_codec_reader(bytes, size, 0, memory);
    code_news(&c, &news);
    if (c.problem)
        return refuse(c.problem);
    *out = news;
    return STATUS_OK;
}
