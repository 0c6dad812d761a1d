/* pool.h: the KV pages of one worker, and the prefix cache that finds them by their content.
 *
 * A page is free, held by one or more sequences, or cached: held by none, but still findable until
 * it is needed for something else. Every call but pool_list takes constant time. */
#ifndef ENGINE_POOL_H
#define ENGINE_POOL_H

#include "base/token.h"

typedef struct pool pool;

/* A digest of a salt and of every token up to the page's last. */
typedef struct {
    uint8_t bytes[32];
} pool_name;

#define POOL_NO_PAGE UINT32_MAX

pool *pool_create(uint32_t page_count);
void pool_destroy(pool *p);

uint32_t pool_free_count(const pool *p);
uint32_t pool_cached_count(const pool *p);

/* What a sequence's first page follows. */
pool_name pool_name_root(const uint8_t salt[TOKEN_SALT_BYTES]);
pool_name pool_name_next(const pool_name *previous, const uint32_t *tokens, uint32_t count);

/* Stands for a name outside the worker, where a collision costs only time. Even, and never 0. */
uint64_t pool_key(const pool_name *name);

/* Hears that a name can now be found, or no longer can. It must not call the pool. */
typedef void pool_watcher(void *user, uint64_t key, bool is_findable);

/* Tells of every change from now on, as it happens. NULL stops that. */
void pool_watch(pool *p, pool_watcher *watcher, void *user);

/* Tells of every name that can be found now. */
void pool_list(const pool *p, pool_watcher *watcher, void *user);

/* The page of that name, or POOL_NO_PAGE. Changes nothing. */
uint32_t pool_find(const pool *p, const pool_name *name);
bool pool_is_held(const pool *p, uint32_t page);

/* Holds a page that was found. It must not be written. */
void pool_share(pool *p, uint32_t page);

/* Holds a page to write: the one freed last, else one never used, else the one cached longest.
 * There must be one. */
uint32_t pool_take(pool *p);

/* Names a page that was taken and is now full and computed. It is never written again. */
void pool_publish(pool *p, uint32_t page, const pool_name *name);

/* Lets go of a page. Drop a sequence's last page first, so that it is evicted first. */
void pool_drop(pool *p, uint32_t page);

#endif
