#include "engine/pool.h"

#include <assert.h>
#include <sodium.h>
#include <string.h>
#include <sys/queue.h>

#include "base/mem.h"

typedef struct entry {
    uint32_t holder_count;
    bool is_named;
    pool_name name;
    LIST_ENTRY(entry) in_bucket; /* While named. */
    TAILQ_ENTRY(entry) in_cache; /* While named and not held. */
} entry;

typedef LIST_HEAD(, entry) bucket;

struct pool {
    uint32_t page_count, free_count, cached_count;
    entry *entries;
    bucket *buckets; /* As many as there are pages. */
    /* A stack, so that a page is first touched, and so first costs memory, as late as can be. */
    uint32_t *free_pages;
    TAILQ_HEAD(, entry) cache; /* Oldest first. */
    pool_watcher *watcher;
    void *user;
};

pool *pool_create(uint32_t page_count)
{
    int started = sodium_init(); /* Chooses the fastest BLAKE2b. */
    assert(started >= 0 && page_count > 0);

    pool *p = mem_alloc(1, sizeof *p);
    p->page_count = p->free_count = page_count;
    p->entries = mem_alloc(page_count, sizeof *p->entries);
    p->buckets = mem_alloc(page_count, sizeof *p->buckets);
    p->free_pages = mem_alloc(page_count, sizeof *p->free_pages);
    for (uint32_t i = 0; i < page_count; i++)
        p->free_pages[i] = page_count - 1 - i;
    TAILQ_INIT(&p->cache);
    return p;
}

void pool_destroy(pool *p)
{
    free(p->entries);
    free(p->buckets);
    free(p->free_pages);
    free(p);
}

uint32_t pool_free_count(const pool *p)
{
    return p->free_count;
}

uint32_t pool_cached_count(const pool *p)
{
    return p->cached_count;
}

pool_name pool_name_root(const uint8_t salt[TOKEN_SALT_BYTES])
{
    pool_name root = {{0}};
    memcpy(root.bytes, salt, TOKEN_SALT_BYTES);
    return root;
}

pool_name pool_name_next(const pool_name *previous, const uint32_t *tokens, uint32_t count)
{
    pool_name name;
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof name.bytes);
    crypto_generichash_update(&state, previous->bytes, sizeof previous->bytes);
    crypto_generichash_update(&state, (const uint8_t *)tokens, count * sizeof *tokens);
    crypto_generichash_final(&state, name.bytes, sizeof name.bytes);
    return name;
}

uint64_t pool_key(const pool_name *name)
{
    uint64_t key;
    memcpy(&key, name->bytes, sizeof key);
    return key << 2 | 2;
}

void pool_watch(pool *p, pool_watcher *watcher, void *user)
{
    p->watcher = watcher;
    p->user = user;
}

void pool_list(const pool *p, pool_watcher *watcher, void *user)
{
    for (const entry *e = p->entries; e < p->entries + p->page_count; e++)
        if (e->is_named)
            watcher(user, pool_key(&e->name), true);
}

static void tell(const pool *p, const pool_name *name, bool is_findable)
{
    if (p->watcher)
        p->watcher(p->user, pool_key(name), is_findable);
}

static bucket *bucket_of(const pool *p, const pool_name *name)
{
    uint32_t hash;
    memcpy(&hash, name->bytes, sizeof hash);
    return &p->buckets[hash % p->page_count];
}

uint32_t pool_find(const pool *p, const pool_name *name)
{
    for (entry *e = LIST_FIRST(bucket_of(p, name)); e; e = LIST_NEXT(e, in_bucket))
        if (memcmp(e->name.bytes, name->bytes, sizeof name->bytes) == 0)
            return e - p->entries;
    return POOL_NO_PAGE;
}

bool pool_is_held(const pool *p, uint32_t page)
{
    return p->entries[page].holder_count > 0;
}

void pool_share(pool *p, uint32_t page)
{
    entry *e = &p->entries[page];
    assert(e->is_named);
    if (e->holder_count++ == 0) {
        TAILQ_REMOVE(&p->cache, e, in_cache);
        p->cached_count--;
    }
}

static void evict(pool *p, entry *e)
{
    TAILQ_REMOVE(&p->cache, e, in_cache);
    LIST_REMOVE(e, in_bucket);
    e->is_named = false;
    p->cached_count--;
    p->free_pages[p->free_count++] = e - p->entries;
}

uint32_t pool_take(pool *p)
{
    assert(p->free_count + p->cached_count > 0);
    if (p->free_count == 0) {
        entry *oldest = TAILQ_FIRST(&p->cache);
        tell(p, &oldest->name, false);
        evict(p, oldest);
    }
    uint32_t page = p->free_pages[--p->free_count];
    p->entries[page].holder_count = 1;
    return page;
}

void pool_publish(pool *p, uint32_t page, const pool_name *name)
{
    entry *e = &p->entries[page];
    assert(e->holder_count == 1 && !e->is_named);

    /* Of two pages with one content only one is findable. A cached twin gives way: it would be
     * evicted before the pages that follow this one, and leave them out of reach. */
    uint32_t twin = pool_find(p, name);
    if (twin == POOL_NO_PAGE)
        tell(p, name, true);
    else if (pool_is_held(p, twin))
        return;
    else
        evict(p, &p->entries[twin]);
    e->is_named = true;
    e->name = *name;
    bucket *home = bucket_of(p, name);
    LIST_INSERT_HEAD(home, e, in_bucket);
}

void pool_drop(pool *p, uint32_t page)
{
    entry *e = &p->entries[page];
    assert(e->holder_count > 0);
    if (--e->holder_count > 0)
        return;
    if (e->is_named) {
        TAILQ_INSERT_TAIL(&p->cache, e, in_cache);
        p->cached_count++;
    } else {
        p->free_pages[p->free_count++] = page;
    }
}
