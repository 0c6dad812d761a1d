#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "hub/progress.h"

enum { READ_BYTES = 64 << 10 };

/* A blob in the making. The digest always covers exactly the bytes in the draft. */
typedef struct {
    const hub_file *file;
    hub_path path;
    int draft;
    int64_t size_bytes;
    EVP_MD_CTX *digest;
    hub_progress progress;
} download;

static status fail_on_disk(const download *d)
{
    return FAIL(STATUS_SYSTEM,
                "cannot write %s: %s; make room, or set HF_HOME to a folder on another disk",
                d->path.text, strerror(errno));
}

static status start_digest(download *d)
{
    bool is_git_blob = strlen(d->file->etag.text) == HUB_SHA1_DIGITS;
    if (!d->digest || !EVP_DigestInit_ex(d->digest, is_git_blob ? EVP_sha1() : EVP_sha256(), NULL))
        return FAIL(STATUS_SYSTEM, "libcrypto offers no %s", is_git_blob ? "SHA-1" : "SHA-256");
    if (is_git_blob) {
        char head[32];
        int size = snprintf(head, sizeof head, "blob %jd", (intmax_t)d->file->size_bytes);
        EVP_DigestUpdate(d->digest, head, size + 1);
    }
    d->size_bytes = 0;
    return STATUS_OK;
}

static bool digest_matches(download *d)
{
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    hub_hash found;
    EVP_DigestFinal_ex(d->digest, sum, &size);
    return strcmp(sodium_bin2hex(found.text, sizeof found.text, sum, size), d->file->etag.text) ==
           0;
}

static status start_over(download *d)
{
    return ftruncate(d->draft, 0) == 0 ? start_digest(d) : fail_on_disk(d);
}

/* Takes in what an earlier run left. */
static status take_up(download *d)
{
    if (hub_path_size(&d->path) > d->file->size_bytes)
        return start_over(d);
    TRY(start_digest(d));
    char bytes[READ_BYTES];
    ssize_t size;
    while ((size = TEMP_FAILURE_RETRY(read(d->draft, bytes, sizeof bytes))) > 0) {
        EVP_DigestUpdate(d->digest, bytes, size);
        d->size_bytes += size;
    }
    return size == 0 ? STATUS_OK : start_over(d);
}

/* Some network file systems report no blocks at all. */
static status check_room(const download *d)
{
    struct statvfs disk;
    if (fstatvfs(d->draft, &disk) != 0 || disk.f_blocks == 0)
        return STATUS_OK;
    double needed = (double)(d->file->size_bytes - d->size_bytes);
    double room = (double)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * (double)disk.f_frsize;
    if (needed <= room)
        return STATUS_OK;
    return FAIL(STATUS_SYSTEM,
                "%s needs %.0f MB more, but the disk of %s has %.0f MB free; make room, or set "
                "HF_HOME to a folder on another disk",
                d->file->name, needed / 1e6, d->path.text, room / 1e6);
}

static status append(void *context, const void *bytes, size_t size)
{
    download *d = context;
    if ((int64_t)size > d->file->size_bytes - d->size_bytes)
        return FAIL(STATUS_INVALID,
                    "the hub sent more than the %jd bytes that %s has; check for a "
                    "proxy that alters downloads",
                    (intmax_t)d->file->size_bytes, d->file->name);
    for (size_t done = 0; done < size;) {
        ssize_t written =
            TEMP_FAILURE_RETRY(write(d->draft, (const char *)bytes + done, size - done));
        if (written < 0)
            return fail_on_disk(d);
        done += written;
    }
    EVP_DigestUpdate(d->digest, bytes, size);
    d->size_bytes += (int64_t)size;
    hub_progress_show(&d->progress, d->size_bytes);
    return STATUS_OK;
}

/* Goes on for as long as the tries get further than any before. */
static status fetch_rest(download *d, hub_client *client)
{
    int64_t furthest = d->size_bytes;
    for (unsigned failure_count = 0; d->size_bytes < d->file->size_bytes;) {
        status s = hub_client_fetch(client, d->file, d->size_bytes, append, d);
        if (s == STATUS_UNSUPPORTED) {
            TRY(start_over(d));
            s = hub_client_fetch(client, d->file, 0, append, d);
        }
        hub_progress_break(&d->progress);
        if (s == STATUS_OK && d->size_bytes < d->file->size_bytes)
            s = FAIL(STATUS_AGAIN, "the hub sent only a part of %s", d->file->name);
        if (s != STATUS_AGAIN)
            return s;
        failure_count = d->size_bytes > furthest ? 1 : failure_count + 1;
        furthest = d->size_bytes > furthest ? d->size_bytes : furthest;
        if (!hub_client_pause(failure_count))
            return FAIL(STATUS_SYSTEM, "%s; try again later, and it will resume", status_message());
    }
    return STATUS_OK;
}

static status fill_draft(download *d, hub_client *client)
{
    TRY(take_up(d));
    TRY(check_room(d));
    d->progress = hub_progress_start(d->file->name, d->size_bytes, d->file->size_bytes);
    TRY(fetch_rest(d, client));
    if (digest_matches(d))
        return STATUS_OK;

    log_warning("%s does not match its hash; downloading it again", d->file->name);
    TRY(start_over(d));
    TRY(fetch_rest(d, client));
    if (digest_matches(d))
        return STATUS_OK;
    unlink(d->path.text);
    return FAIL(STATUS_INVALID,
                "%s arrived damaged twice: its hash is not %s; check HF_ENDPOINT, and for a proxy "
                "that alters downloads",
                d->file->name, d->file->etag.text);
}

static status make_blob(const hub_cache *cache, hub_client *client, const hub_file *file)
{
    hub_path blobs = hub_path_format("%s/blobs", cache->model.text);
    hub_path blob = hub_path_format("%s/%s", blobs.text, file->etag.text);
    if (hub_path_size(&blob) == file->size_bytes)
        return STATUS_OK;
    TRY(file_make_folder(blobs.text));

    download d = {.file = file, .path = hub_path_format("%s.incomplete", blob.text)};
    d.draft = open(d.path.text, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (d.draft < 0)
        return fail_on_disk(&d);
    d.digest = EVP_MD_CTX_new();
    status s = fill_draft(&d, client);
    if (s == STATUS_OK && (fsync(d.draft) != 0 || rename(d.path.text, blob.text) != 0))
        s = fail_on_disk(&d);
    EVP_MD_CTX_free(d.digest);
    close(d.draft);
    return s;
}

status hub_download(const hub_cache *cache, hub_client *client, const hub_file *file)
{
    hub_path path = hub_cache_file(cache, &file->commit, file->name);
    if (hub_path_size(&path) == file->size_bytes)
        return STATUS_OK;
    int lock;
    TRY(hub_cache_lock(cache, &file->etag, file->name, &lock));
    status s = make_blob(cache, client, file);
    if (s == STATUS_OK)
        s = hub_cache_link(cache, &file->commit, file->name, &file->etag);
    close(lock);
    return s;
}
