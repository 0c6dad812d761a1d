/* Whatever a server sends, `baton status` prints lines of plain text; whatever is typed as the URL
 * is refused, or becomes an HTTP one. */
#include <assert.h>
#include <string.h>

#include "base/mem.h"
#include "router/status/report.h"
#include "router/status/url.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_as_view(const char *text, size_t size)
{
    cJSON *view, *again;
    if (json_parse(text, size, 1 << 16, &view) != STATUS_OK)
        return;
    buffer out = {0};
    overview_write_json(text, size, &out);
    assert(json_parse(out.data, out.size, 1 << 16, &again) == STATUS_OK);
    char *before = cJSON_PrintUnformatted(view), *after = cJSON_PrintUnformatted(again);
    assert(strcmp(before, after) == 0);
    overview_write(view, &out);
    for (const char *c = out.data; c < out.data + out.size; c++)
        assert(*c == '\n' || (*c >= ' ' && *c <= '~'));
    cJSON_free(before);
    cJSON_free(after);
    cJSON_Delete(again);
    cJSON_Delete(view);
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_as_view((const char *)data, size);

    char *typed = mem_printf("%.*s", (int)size, (const char *)data);
    overview_url url;
    if (overview_url_parse(typed, &url) == STATUS_OK) {
        assert(strncmp(url.base.data, "http", 4) == 0 && url.base.data[url.base.size - 1] != '/');
        overview_url_free(&url);
    }
    free(typed);
    return 0;
}
