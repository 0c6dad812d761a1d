#include "hub/source.h"

#include <string.h>

#include "base/mem.h"
#include "hub/hub.h"

#define FIELD(name) .offset = offsetof(hub_source, name)

const option hub_source_flags[] = {
    {"revision", "REV", NULL, "The branch, tag or commit of a Hugging Face name.", OPTION_TEXT,
     FIELD(revision)},
    {"tokenizer", "MODEL", NULL,
     "Another folder or name to take the tokenizer and the chat template from.", OPTION_TEXT,
     FIELD(tokenizer)},
    {"tokenizer-revision", "REV", NULL, "The revision to take them from.", OPTION_TEXT,
     FIELD(tokenizer_revision)},
    {"hf-overrides", "JSON", NULL,
     "Keys that replace those of config.json, such as a rope_scaling. Every process needs the "
     "same.",
     OPTION_OBJECT, FIELD(overrides)},
    {"download-dir", "FOLDER", NULL, "The cache of downloaded models, in place of HF_HUB_CACHE.",
     OPTION_TEXT, FIELD(cache)},
    {"hf-token", "TOKEN", NULL, "For gated models. HF_TOKEN sets it without showing it in `ps`.",
     OPTION_TEXT, FIELD(token), .is_secret = true},
    {0},
};

void hub_source_export(const hub_source *source)
{
    if (source->cache)
        setenv("HF_HUB_CACHE", source->cache, true);
    if (source->token)
        setenv("HF_TOKEN", source->token, true);
}

status hub_source_find_tokenizer(const hub_source *source, const char *model,
                                 const char *model_folder, char **folder)
{
    const char *name = source->tokenizer ? source->tokenizer : model;
    if (!source->tokenizer_revision && !strcmp(name, model)) {
        *folder = mem_printf("%s", model_folder);
        return STATUS_OK;
    }
    status result = hub_find(name, source->tokenizer_revision, HUB_METADATA, folder);
    if (result != STATUS_OK)
        return FAIL(result, "--tokenizer%s: %s", source->tokenizer ? "" : "-revision",
                    status_message());
    return STATUS_OK;
}
