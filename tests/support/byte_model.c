#include "tests/support/byte_model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/scratch.h"

static const char SETTINGS[] =
    "{\"add_bos_token\": true, \"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"chat_template\": "
    "\"{% for m in messages %}{{ m.role }}: {{ m.content }}{% if m.tool_calls %}"
    "{{ m.tool_calls | tojson }}{% endif %}</s>{% endfor %}\"}";

static void write_tokenizer(buffer *json)
{
    buffer_puts(json,
                "{\"added_tokens\": [{\"id\": 256, \"content\": \"<s>\", \"special\": true}, "
                "{\"id\": 257, \"content\": \"</s>\", \"special\": true}], "
                "\"normalizer\": {\"type\": \"NFC\"}, \"decoder\": {\"type\": \"ByteLevel\"}, "
                "\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false}, "
                "\"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {");
    /* In byte-level BPE a visible byte stands for itself, and the rest move up past U+00FF. */
    for (unsigned byte = 0, hidden = 0; byte < 256; byte++) {
        bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        buffer_printf(json, "%s\"\\u%04x\": %u", byte ? ", " : "", visible ? byte : 256 + hidden++,
                      byte);
    }
    buffer_puts(json, "}}}");
}

void byte_model_write(const char *folder)
{
    buffer json = {0};
    write_tokenizer(&json);
    scratch_write(folder, "tokenizer.json", json.data, json.size);
    scratch_write(folder, "tokenizer_config.json", SETTINGS, strlen(SETTINGS));
    buffer_free(&json);
}

const openai_model *byte_model(void)
{
    static const openai_model_options options = {
        .root = "bytes",
        .names = {{"bytes"}, 1},
        .generation_config = "auto",
        .max_logprobs = TOKEN_MAX_TOP,
    };
    static openai_model *model;
    if (model)
        return model;

    void *folder;
    if (scratch_create(&folder) != 0)
        abort();
    byte_model_write(folder);
    if (openai_model_load(&options, folder, folder, &model) != STATUS_OK) {
        fprintf(stderr, "%s\n", status_message());
        abort();
    }
    scratch_remove(&folder);
    return model;
}
