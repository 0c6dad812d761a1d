/* A call is two pieces of work. The first tells the other members; the second waits until they have
 * told this one. A send has only a second, in which it answers its receiver. */
#include "tests/emulator/nccl/calls.h"

#include <string.h>

static size_t size_of(const call *c)
{
    return c->terms.count * (c->terms.type == NCCL_BF16 ? 2 : 4);
}

static bool is_paired(const call *c)
{
    return c->terms.kind == CALL_SEND || c->terms.kind == CALL_RECEIVE;
}

static bool involves(const call *c, int member)
{
    return is_paired(c) ? member == c->peer : member != c->comm->index;
}

static void post(void *payload)
{
    const call *c = payload;
    for (int i = 0; i < c->comm->count && !c->comm->is_aborted; i++)
        if (involves(c, i))
            mesh_post(c->comm->mesh, i, &c->terms, sizeof c->terms, c->from,
                      c->from ? size_of(c) : 0);
}

/* As on a card, a member that has gone is waited for until the abort. */
static bool has_heard(const void *payload)
{
    const call *c = payload;
    for (int i = 0; i < c->comm->count && !c->comm->is_aborted; i++)
        if (involves(c, i) && !mesh_peek(c->comm->mesh, i))
            return false;
    return true;
}

static void expect_agreement(const call *c, int member, const call_terms *other)
{
    static const char *const names[] = {"sum", "gather", "broadcast", "send", "receive"};
    const call_terms *own = &c->terms;
    const call_kind kind = own->kind == CALL_SEND      ? CALL_RECEIVE
                           : own->kind == CALL_RECEIVE ? CALL_SEND
                                                       : own->kind;
    if (other->kind != kind || other->count != own->count || other->type != own->type ||
        other->root != own->root || other->serial != own->serial ||
        other->is_captured != own->is_captured)
        emulated_abort(
            "NCCL's calls do not match: member %d's call %u is a %s of %zu of type %d%s, "
            "and member %d's call %u a %s of %zu of type %d%s",
            c->comm->index, own->serial, names[own->kind], own->count, own->type,
            own->is_captured ? " in a graph" : "", member, other->serial, names[other->kind],
            other->count, other->type, other->is_captured ? " in a graph" : "");
}

static float plus_bf16(float total, uint16_t term)
{
    total += emulated_widen(EMULATED_BF16, term);
    return emulated_widen(EMULATED_BF16, emulated_narrow(EMULATED_BF16, total));
}

/* It rounds after each member, as a ring does. */
static void sum(const call *c, const void *const *parts)
{
    for (size_t i = 0; i < c->terms.count; i++) {
        float total = 0;
        for (int member = 0; member < c->comm->count; member++)
            total = c->terms.type == NCCL_F32
                        ? total + ((const float *)parts[member])[i]
                        : plus_bf16(total, ((const uint16_t *)parts[member])[i]);
        if (c->terms.type == NCCL_F32)
            ((float *)c->to)[i] = total;
        else
            ((uint16_t *)c->to)[i] = emulated_narrow(EMULATED_BF16, total);
    }
}

static void conclude(void *payload)
{
    const call *c = payload;
    nccl_comm *comm = c->comm;
    if (comm->is_aborted)
        return;
    const void *parts[MESH_MAX_MEMBERS] = {0};
    for (int i = 0; i < comm->count; i++) {
        const call_terms *other = involves(c, i) ? mesh_peek(comm->mesh, i) : NULL;
        if (other)
            expect_agreement(c, i, other);
        parts[i] = other ? other + 1 : c->from;
    }

    if (c->terms.kind == CALL_SUM)
        sum(c, parts);
    else if (c->terms.kind == CALL_SEND)
        post(payload);
    else if (c->terms.kind == CALL_GATHER)
        for (int i = 0; i < comm->count; i++)
            memmove((char *)c->to + i * size_of(c), parts[i], size_of(c));
    else
        memmove(c->to, parts[is_paired(c) ? c->peer : c->terms.root], size_of(c));

    for (int i = 0; i < comm->count; i++)
        if (involves(c, i))
            mesh_drop(comm->mesh, i);
}

static void expect_on_card(const void *start, size_t size)
{
    if (start && memory_kind_of(start, size) != MEMORY_DEVICE)
        emulated_abort("NCCL is given %zu bytes at %p, which are not all on the card", size, start);
}

static cudaError_t add(const call *c, void (*run)(void *payload))
{
    work *piece = work_create(run, c, sizeof *c);
    piece->owner = c->comm;
    piece->is_ready = run == conclude ? has_heard : NULL;
    return stream_add(c->stream, piece);
}

cudaError_t calls_launch(nccl_comm *comm)
{
    call *const end = comm->pending + comm->pending_count;
    comm->pending_count = 0;
    ENTER();
    for (call *c = comm->pending; c < end; c++) {
        expect_on_card(c->from, size_of(c));
        expect_on_card(c->to, size_of(c) * (c->terms.kind == CALL_GATHER ? comm->count : 1));
        TRY(stream_resolve(&c->stream));
        c->terms.is_captured = c->stream->capture;
        c->terms.serial = is_paired(c) ? comm->pair_serials[c->peer]++ : comm->serial++;
        if (c->terms.kind != CALL_SEND)
            TRY(add(c, post));
    }
    for (const call *c = comm->pending; c < end; c++)
        TRY(add(c, conclude));
    return cudaSuccess;
}
