#include "router/cluster/prefixes.h"

#include "base/mem.h"
#include "engine/pool.h"
#include "wire/message.h"

struct prefix_chain {
    prefix_chain *other_size;
    uint32_t page_tokens, key_count;
    pool_name last;
    uint64_t *keys;
};

/* A key is part of a digest, so it is its own hash. */
static size_t home(const prefix_set *set, uint64_t key)
{
    return key >> 1 & (set->slot_count - 1);
}

/* The key's slot, or the vacancy where it belongs. */
static uint64_t *find(const prefix_set *set, uint64_t key)
{
    size_t i = home(set, key);
    while (set->slots[i] && set->slots[i] != key)
        i = (i + 1) & (set->slot_count - 1);
    return &set->slots[i];
}

static void grow(prefix_set *set)
{
    prefix_set old = *set;
    set->slot_count = MAX(2 * old.slot_count, 16);
    set->slots = mem_alloc(set->slot_count, sizeof *set->slots);
    for (size_t i = 0; i < old.slot_count; i++)
        if (old.slots[i])
            *find(set, old.slots[i]) = old.slots[i];
    free(old.slots);
}

/* Pulls each later key of the run into the hole, unless that would put it before its home. */
static void vacate(prefix_set *set, size_t hole)
{
    size_t mask = set->slot_count - 1;
    for (size_t i = (hole + 1) & mask; set->slots[i]; i = (i + 1) & mask)
        if (((i - home(set, set->slots[i])) & mask) >= ((i - hole) & mask)) {
            set->slots[hole] = set->slots[i];
            hole = i;
        }
    set->slots[hole] = 0;
    set->key_count--;
}

void prefix_set_change(prefix_set *set, uint64_t change, size_t max_keys)
{
    uint64_t key = change & ~(uint64_t)WIRE_CACHE_ADDED;
    if (2 * set->key_count >= set->slot_count)
        grow(set);
    uint64_t *slot = find(set, key);
    if (*slot && !(change & WIRE_CACHE_ADDED)) {
        vacate(set, slot - set->slots);
    } else if (!*slot && key && change & WIRE_CACHE_ADDED && set->key_count < max_keys) {
        *slot = key;
        set->key_count++;
    }
}

void prefix_set_free(prefix_set *set)
{
    free(set->slots);
}

static prefix_chain *chain_for(prefix_chain **at, uint32_t page_tokens, const token_request *job)
{
    while (*at && (*at)->page_tokens != page_tokens)
        at = &(*at)->other_size;
    if (!*at) {
        *at = mem_alloc(1, sizeof **at);
        (*at)->page_tokens = page_tokens;
        (*at)->last = pool_name_root(job->salt);
    }
    return *at;
}

static bool holds(const prefix_set *set, prefix_chain *chain, const token_request *job,
                  uint32_t page_count)
{
    if (chain->key_count < page_count)
        chain->keys = mem_resize(chain->keys, page_count, sizeof *chain->keys);
    for (; chain->key_count < page_count; chain->key_count++) {
        const uint32_t *tokens = job->tokens + (size_t)chain->key_count * chain->page_tokens;
        chain->last = pool_name_next(&chain->last, tokens, chain->page_tokens);
        chain->keys[chain->key_count] = pool_key(&chain->last);
    }
    return *find(set, chain->keys[page_count - 1]) != 0;
}

/* A pool evicts a sequence's last page first, so a page that it holds vouches for those before.
 * Doubling, then halving, costs a cold prompt the hash of one page and one probe for each worker.
 */
uint32_t prefix_match(const prefix_set *set, uint32_t page_tokens, const token_request *request,
                      prefix_chain **chain)
{
    uint32_t held = 0, lacking = (request->token_count - 1) / page_tokens + 1;
    if (!set->key_count || lacking == 1)
        return 0;
    prefix_chain *keys = chain_for(chain, page_tokens, request);
    while (held + 1 < lacking) {
        uint32_t probe = MIN(2 * held + 1, (held + lacking) / 2);
        if (holds(set, keys, request, probe))
            held = probe;
        else
            lacking = probe;
    }
    return held * page_tokens;
}

void prefix_chain_free(prefix_chain *chain)
{
    for (prefix_chain *next; chain; chain = next) {
        next = chain->other_size;
        free(chain->keys);
        free(chain);
    }
}
