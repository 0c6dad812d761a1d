/* Strings: their characters, lengths and patterns. */
#include <string.h>

#include "base/mem.h"
#include "base/utf8.h"
#include "grammar/regex.h"
#include "grammar/schema_parts.h"

static char PATTERNS; /* Owns slots. */

static grammar_node whole(schema_compiler *c, const char *pattern)
{
    grammar_node node = GRAMMAR_NOTHING;
    if (grammar_regex(c->b, pattern, strlen(pattern), GRAMMAR_REGEX_WHOLE, &node) != STATUS_OK)
        schema_refuse(c, NULL, "%s", status_message());
    return node;
}

#define UNESCAPED "[^\"\\\\\\x00-\\x1f]"

void schema_string_prepare(schema_compiler *c)
{
    /* One spelling of each character: that of json_write_string. */
    c->plain_character = whole(c, UNESCAPED "|\\\\([\"\\\\bfnrt]|u00(0[0-7bef]|1[0-9a-f]))");

    /* Every spelling. Half a surrogate pair is no character. */
    c->character =
        whole(c, UNESCAPED "|\\\\([\"\\\\/bfnrt]|u([0-9a-cA-CefEF]" HEX "{3}|[dD]("
                           "[0-7]" HEX "{2}|[89abAB]" HEX "{2}\\\\u[dD][c-fC-F]" HEX "{2})))");
}

grammar_node schema_spell(schema_compiler *c, const char *tree_string)
{
    buffer bytes = {0}, quoted = {0};
    json_append_bytes(&bytes, tree_string);
    json_write_string(&quoted, buffer_text(&bytes), bytes.size);
    grammar_node node = GRAMMAR_NOTHING;
    if (schema_spend(c, 4 + quoted.size))
        node = grammar_literal(c->b, quoted.data + 1, quoted.size - 2);
    buffer_free(&bytes);
    buffer_free(&quoted);
    return node;
}

grammar_node schema_quoted(schema_compiler *c, grammar_node x)
{
    grammar_node quote = schema_text(c, "\"");
    return schema_join(c, quote, x, quote);
}

grammar_node schema_pattern(schema_compiler *c, const cJSON *where, const char *tree_string)
{
    void **known = schema_slot(c, &PATTERNS, tree_string, strlen(tree_string));
    if (!*known) {
        *known = arena_alloc(&c->memory, 1, sizeof(grammar_node));
        buffer text = {0};
        json_append_bytes(&text, tree_string);
        if (schema_spend(c, 10 * text.size) &&
            grammar_regex(c->b, buffer_text(&text), text.size, GRAMMAR_REGEX_JSON, *known) !=
                STATUS_OK)
            schema_refuse(c, where, "the 'pattern' cannot be used: %s", status_message());
        buffer_free(&text);
    }
    return *(grammar_node *)*known;
}

bool schema_matches(schema_compiler *c, grammar_node pattern, const char *tree_string)
{
    return grammar_both(c->b, schema_spell(c, tree_string), pattern) != GRAMMAR_NOTHING;
}

schema_count schema_length_of(const schema_set *set)
{
    schema_count length = {0, GRAMMAR_UNBOUNDED};
    const schema *constant = schema_constant(set);
    if (constant) {
        const char *text = constant->source->valuestring;
        length.min = length.max = utf8_count_characters(text, strlen(text));
    }
    for (uint32_t i = 0; i < set->count; i++)
        length = schema_count_both(length, set->at[i]->length);
    return length;
}

static grammar_node any_string(schema_compiler *c, grammar_node character)
{
    return grammar_repeat(c->b, character, 0, GRAMMAR_UNBOUNDED);
}

static grammar_node both(schema_compiler *c, grammar_node x, grammar_node y)
{
    return x == any_string(c, c->character) ? y : grammar_both(c->b, x, y);
}

grammar_node schema_string_except(schema_compiler *c, grammar_node x, grammar_node y)
{
    if (y == GRAMMAR_NOTHING)
        return x;
    return grammar_except(c->b, both(c, x, any_string(c, c->plain_character)), y);
}

grammar_node schema_string(schema_compiler *c, const schema_set *set, grammar_node excluded)
{
    const schema *constant = schema_constant(set);
    grammar_node node =
        constant ? schema_spell(c, constant->source->valuestring) : any_string(c, c->character);
    schema_count length = schema_length_of(set);
    if (length.min > length.max)
        return GRAMMAR_NOTHING;
    for (uint32_t i = 0; i < set->count; i++) {
        if (set->at[i]->format != GRAMMAR_NOTHING)
            node = both(c, node, set->at[i]->format);
        if (set->at[i]->has_pattern)
            node = both(c, node, set->at[i]->pattern);
    }
    if (!constant && (length.min || length.max != GRAMMAR_UNBOUNDED))
        node = both(c, node, grammar_repeat(c->b, c->character, length.min, length.max));
    return schema_string_except(c, node, excluded);
}

static grammar_node case_string(schema_compiler *c, schema_set *set, const void *context)
{
    (void)context;
    grammar_node excluded;
    if (!schema_exclude(c, set, schema_types(set) & SCHEMA_STRING, &excluded))
        return GRAMMAR_NOTHING;
    return schema_string(c, set, excluded);
}

grammar_node schema_strings(schema_compiler *c, schema_set *set)
{
    return schema_cases(c, set, case_string, NULL);
}
