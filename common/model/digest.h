/* digest.h: what tells one set of weights from another: XXH3 of every byte. It guards against
 * mistakes, not against forgery. */
#ifndef MODEL_DIGEST_H
#define MODEL_DIGEST_H

#include <stddef.h>
#include <sys/stat.h>

typedef struct {
    char hex[33];
} model_digest;

model_digest model_digest_bytes(const void *bytes, size_t size);

/* The digest of a whole file, given its bytes and its fstat. A large one is hashed on every core,
 * and remembered under $XDG_CACHE_HOME/baton or ~/.cache/baton, if that can be written. */
model_digest model_digest_file(const void *bytes, const struct stat *file);

/* The digest of a set of files, in whatever order. Sorts the array. */
model_digest model_digest_set(model_digest *files, size_t count);

#endif
