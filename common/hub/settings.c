#include "hub/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"

enum { DEFAULT_TIMEOUT_S = 30, MAX_TIMEOUT_S = 3600 };

const char *hub_setting(const char *name, const char *other_name)
{
    const char *value = getenv(name);
    if (value && *value)
        return value;
    return other_name ? hub_setting(other_name, NULL) : NULL;
}

bool hub_setting_offline(void)
{
    static const char *const yes[] = {"1", "on", "true", "yes"};
    const char *value = hub_setting("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    for (size_t i = 0; value && i < COUNT_OF(yes); i++)
        if (strcasecmp(value, yes[i]) == 0)
            return true;
    return false;
}

long hub_setting_timeout_s(void)
{
    const char *value = hub_setting("HF_HUB_DOWNLOAD_TIMEOUT", NULL);
    long seconds = value ? strtol(value, NULL, 10) : 0;
    return seconds > 0 ? MIN(seconds, MAX_TIMEOUT_S) : DEFAULT_TIMEOUT_S;
}

/* A service file or a container's manifest has no shell to expand the tilde. */
static status append_expanded(buffer *path, const char *value)
{
    if (value[0] == '~' && (value[1] == '/' || !value[1])) {
        const char *home = hub_setting("HOME", NULL);
        const struct passwd *user = home ? NULL : getpwuid(getuid());
        if (!home && !user)
            return FAIL(STATUS_NOT_FOUND, "this user has no home folder to keep models in; set "
                                          "HF_HOME to a folder that it may write to");
        buffer_puts(path, home ? home : user->pw_dir);
        value++;
    }
    buffer_puts(path, value);
    return STATUS_OK;
}

/* The path that the user chose, or else the usual one under HF_HOME. */
static status append_path(buffer *path, const char *chosen, const char *usual_name)
{
    if (chosen)
        return append_expanded(path, chosen);
    const char *home = hub_setting("HF_HOME", NULL), *caches = hub_setting("XDG_CACHE_HOME", NULL);
    TRY(append_expanded(path, home ? home : caches ? caches : "~/.cache"));
    buffer_printf(path, "%s/%s", home ? "" : "/huggingface", usual_name);
    return STATUS_OK;
}

status hub_setting_cache(buffer *path)
{
    return append_path(path, hub_setting("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub");
}

static status append_token(buffer *token, const char *text, const char *source)
{
    text += strspn(text, " \t\r\n");
    size_t size = 0;
    while (isgraph((unsigned char)text[size]))
        size++;
    if (text[size + strspn(text + size, " \t\r\n")])
        return FAIL(STATUS_INVALID, "%s must hold one access token, such as hf_abc, and no more",
                    source);
    buffer_append(token, text, size);
    return STATUS_OK;
}

status hub_setting_token(buffer *token)
{
    const char *value = hub_setting("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (value)
        return append_token(token, value, "HF_TOKEN");

    /* In a shared HF_HOME the file may be another user's, and most models need no token. */
    buffer path = {0}, text = {0};
    status s = STATUS_OK;
    if (append_path(&path, hub_setting("HF_TOKEN_PATH", NULL), "token") == STATUS_OK &&
        file_read_text(NULL, path.data, &text) == STATUS_OK)
        s = append_token(token, buffer_text(&text), path.data);
    buffer_free(&path);
    buffer_free(&text);
    return s;
}

void hub_setting_endpoint(buffer *url)
{
    const char *value = hub_setting("HF_ENDPOINT", NULL);
    buffer_puts(url, value ? value : "https://huggingface.co");
    while (url->size > 0 && url->data[url->size - 1] == '/')
        buffer_truncate(url, url->size - 1);
}
