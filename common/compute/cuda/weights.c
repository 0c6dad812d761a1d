/* One thread that reads a mapped file cannot fill the bus. So many threads each take a piece at a
 * time, through a pinned buffer and a stream of their own. */
#include "compute/cuda/weights.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cpus.h"
#include "base/mem.h"
#include "compute/cuda/kernels/rows.h"
#include "compute/made_up.h"
#include "compute/tally.h"

enum { MAX_THREADS = 16, PIECE_BYTES = 4 << 20 };

/* Some rows of one part, and where they go. */
typedef struct {
    compute_tensor rows;
    compute_rows to;
    uint32_t seed;
} piece;

typedef struct {
    piece *pieces;
    size_t piece_count, capacity, largest_bytes;
    atomic_size_t next;
    compute_tally *tally;
} load;

typedef struct {
    load *load;
    cuda_card card; /* With this thread's stream. */
    void *buffer;
    pthread_t thread;
    char *failure;
} loader;

static size_t element_count(const compute_tensor *tensor)
{
    return (size_t)tensor->rows * tensor->columns;
}

static compute_type type_of(const cuda_card *card, const compute_weight_source *source)
{
    return source->kind == COMPUTE_VECTOR ? COMPUTE_F32 : card->type;
}

static size_t bytes_of(const cuda_card *card, const compute_weight_source *source)
{
    size_t count = 0;
    for (uint32_t i = 0; i < source->part_count; i++)
        count += element_count(&source->parts[i]);
    return count * compute_type_bytes(type_of(card, source));
}

static compute_weight describe(const compute_weight_source *source)
{
    compute_weight w = {.kind = source->kind};
    for (uint32_t i = 0; i < source->part_count; i++)
        w.outputs +=
            w.kind == COMPUTE_VECTOR ? element_count(&source->parts[i]) : source->parts[i].rows;
    if (w.kind != COMPUTE_VECTOR)
        w.inputs = source->parts[0].columns;
    if (w.kind == COMPUTE_GATED)
        w.outputs /= 2;
    return w;
}

/* Returns where the next part goes. */
static void *cut(load *l, const compute_tensor *part, uint32_t seed, compute_rows to)
{
    const size_t row_bytes = part->columns * compute_type_bytes(part->type);
    const uint32_t most = part->data ? MAX(PIECE_BYTES / row_bytes, 1) : part->rows;
    for (uint32_t row = 0; row < part->rows; row += most) {
        if (l->piece_count == l->capacity)
            l->pieces = mem_resize(l->pieces, l->capacity = 2 * l->capacity + 64, sizeof(piece));
        piece *p = &l->pieces[l->piece_count++];
        *p = (piece){*part, to, seed};
        p->rows.rows = MIN(most, part->rows - row);
        if (part->data) {
            p->rows.data = (const char *)part->data + row * part->stride_bytes;
            l->largest_bytes = MAX(l->largest_bytes, p->rows.rows * row_bytes);
        }
        to.data = (char *)to.data + element_count(&p->rows) * compute_type_bytes(to.type);
    }
    return to.data;
}

static void gather(const compute_tensor *rows, char *buffer)
{
    const size_t row_bytes = rows->columns * compute_type_bytes(rows->type);
    /* One large read from a cold disk, where page faults would make many small ones. */
    const size_t into_page = (uintptr_t)rows->data % sysconf(_SC_PAGESIZE);
    madvise((char *)rows->data - into_page, into_page + rows->rows * rows->stride_bytes,
            MADV_WILLNEED);
    for (uint32_t row = 0; row < rows->rows; row++)
        memcpy(buffer + row * row_bytes, (const char *)rows->data + row * rows->stride_bytes,
               row_bytes);
}

static status send_piece(loader *self, const piece *p)
{
    const size_t count = element_count(&p->rows);
    const compute_rows from = {p->rows.data ? self->buffer : NULL, p->rows.type};
    if (from.data)
        gather(&p->rows, from.data);
    if (from.data && from.type == p->to.type)
        cudaMemcpyAsync(p->to.data, from.data, count * compute_type_bytes(from.type),
                        cudaMemcpyHostToDevice, self->card.stream);
    else
        cuda_rows_convert(&self->card, from, p->seed, count, p->to);
    TRY(cuda_card_wait(&self->card, "loading the weights"));
    compute_tally_add(self->load->tally, count * compute_type_bytes(p->to.type));
    return STATUS_OK;
}

static void *send_pieces(void *user)
{
    loader *self = user;
    load *l = self->load;
    cuda_card_enter(&self->card);
    cudaStreamCreateWithFlags(&self->card.stream, cudaStreamNonBlocking);
    for (size_t i; !self->failure && (i = l->next++) < l->piece_count;)
        if (send_piece(self, &l->pieces[i]) != STATUS_OK)
            self->failure = mem_printf("%s", status_message());
    cudaStreamDestroy(self->card.stream);
    return NULL;
}

static status send_all(cuda_card *card, load *l)
{
    const size_t cpu_count = cpus_allowed_count(MAX_THREADS);
    const size_t count = MAX(MIN(cpu_count, MAX_THREADS), 1);
    const size_t stride = roundup(l->largest_bytes, 256);
    char *buffers;
    TRY(cuda_card_pin(card, count * stride, "loading the weights", &buffers));

    loader loaders[MAX_THREADS];
    for (size_t i = 0; i < count; i++)
        loaders[i] = (loader){.load = l, .card = *card, .buffer = buffers + i * stride};
    size_t started = 1;
    while (started < count &&
           pthread_create(&loaders[started].thread, NULL, send_pieces, &loaders[started]) == 0)
        started++;
    send_pieces(&loaders[0]);

    status result = STATUS_OK;
    for (size_t i = 0; i < started; i++) {
        if (i > 0)
            pthread_join(loaders[i].thread, NULL);
        if (loaders[i].failure)
            result = FAIL(STATUS_SYSTEM, "%s", loaders[i].failure);
        free(loaders[i].failure);
    }
    cuda_card_give_back(card, buffers);
    return result;
}

status cuda_weights_load(cuda_card *card, const compute_weight_source *sources, size_t count,
                         compute_tally *tally, compute_weight *weights)
{
    size_t total_bytes = 0;
    for (size_t i = 0; i < count; i++)
        total_bytes += bytes_of(card, &sources[i]);
    if (total_bytes > cuda_card_room(card))
        return cuda_card_refuse(card, total_bytes, "the weights",
                                "use a smaller model or --device cpu");
    for (size_t i = 0; i < count; i++) {
        weights[i] = describe(&sources[i]);
        TRY(cuda_card_take(card, bytes_of(card, &sources[i]), "the weights", &weights[i].data));
        *sources[i].out = &weights[i];
    }

    load l = {.tally = tally};
    compute_tally_expect(tally, total_bytes);
    for (size_t i = 0; i < count; i++) {
        compute_rows to = {weights[i].data, type_of(card, &sources[i])};
        for (uint32_t j = 0; j < sources[i].part_count; j++) {
            compute_tensor part = sources[i].parts[j];
            if (!part.data && sources[i].kind == COMPUTE_VECTOR)
                part.type = COMPUTE_F32;
            to.data = cut(&l, &part, compute_made_up_seed(i, j), to);
        }
    }
    status result = send_all(card, &l);
    free(l.pieces);
    return result;
}
