/* Answers each line {"schema": ..., "texts": [...], "draws": N, "seed": N} of its input with
 * {"accepts": [...], "drawn": [...]}, or with {"refusal": "..."}. A drawn text is in hexadecimal,
 * so that damage reaches the reader. */
#include <stdio.h>

#include "base/mem.h"
#include "grammar/schema.h"
#include "tests/support/text_walk.h"

static status compile(const cJSON *schema, buffer *program)
{
    grammar_builder *b = grammar_builder_create();
    grammar_node root;
    status result = grammar_schema(b, schema, &root);
    if (result == STATUS_OK)
        result = grammar_builder_finish(b, root, program);
    grammar_builder_destroy(b);
    return result;
}

static void try_texts(const buffer *program, const cJSON *texts, buffer *answer)
{
    const cJSON *item;
    cJSON_ArrayForEach (item, texts) {
        buffer text = {0};
        json_append_bytes(&text, item->valuestring);
        buffer_printf(answer, "%s%s", item == texts->child ? "" : ",",
                      text_walk_accepts(program, text.data, text.size) ? "true" : "false");
        buffer_free(&text);
    }
}

static void draw_texts(const buffer *program, const cJSON *question, buffer *answer)
{
    dice d = {json_get(question, "seed")->valueint};
    for (int i = 0, count = 0; i < json_get(question, "draws")->valueint; i++) {
        buffer text = {0};
        if (text_walk_draw(program, &d, 20000, &text)) {
            buffer_puts(answer, count++ ? ",\"" : "\"");
            for (size_t k = 0; k < text.size; k++)
                buffer_printf(answer, "%02x", (uint8_t)text.data[k]);
            buffer_putc(answer, '"');
        }
        buffer_free(&text);
    }
}

static void respond(const cJSON *question, buffer *answer)
{
    buffer program = {0};
    if (compile(cJSON_GetObjectItemCaseSensitive(question, "schema"), &program) == STATUS_OK) {
        buffer_puts(answer, "{\"accepts\":[");
        try_texts(&program, json_get(question, "texts"), answer);
        buffer_puts(answer, "],\"drawn\":[");
        draw_texts(&program, question, answer);
        buffer_puts(answer, "]}");
    } else {
        buffer_puts(answer, "{\"refusal\":");
        json_write_text(answer, status_message());
        buffer_putc(answer, '}');
    }
    buffer_free(&program);
}

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        cJSON *question;
        if (json_parse(line, size, SIZE_MAX, &question) != STATUS_OK) {
            fprintf(stderr, "%s\n", status_message());
            break;
        }
        buffer answer = {0};
        respond(question, &answer);
        puts(answer.data);
        fflush(stdout);
        buffer_free(&answer);
        cJSON_Delete(question);
    }
    free(line);
    return feof(stdin) ? EXIT_SUCCESS : EXIT_FAILURE;
}
