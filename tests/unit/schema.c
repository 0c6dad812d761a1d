#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "grammar/schema.h"
#include "router/openai/format.h"
#include "tests/support/says.h"
#include "tests/support/text_walk.h"

/* In this file's JSON, ` stands for the double quote. */
static char *requote(const char *text)
{
    char *copy = mem_printf("%s", text);
    for (char *at = copy; (at = strchr(at, '`'));)
        *at = '"';
    return copy;
}

static cJSON *parse(const char *text)
{
    char *json = requote(text);
    cJSON *tree;
    if (json_parse(json, strlen(json), SIZE_MAX, &tree) != STATUS_OK)
        fail_msg("%.200s: %s", json, status_message());
    free(json);
    return tree;
}

static status compile(const char *schema, buffer *program)
{
    cJSON *tree = parse(schema);
    grammar_builder *b = grammar_builder_create();
    grammar_node root;
    status result = grammar_schema(b, tree, &root);
    if (result == STATUS_OK)
        result = grammar_builder_finish(b, root, program);
    grammar_builder_destroy(b);
    cJSON_Delete(tree);
    return result;
}

/* The texts are parted by |. */
static void assert_texts(const buffer *program, const char *what, const char *texts, bool accepted)
{
    char *copy = requote(texts), *rest = copy;
    for (char *text; (text = strsep(&rest, "|"));)
        if (text_walk_accepts(program, text, strlen(text)) != accepted)
            fail_msg("%.200s %s %s", what, accepted ? "lacks" : "has", text);
    free(copy);
}

static void check(const char *schema, const char *good, const char *bad)
{
    buffer program = {0};
    if (compile(schema, &program) != STATUS_OK)
        fail_msg("%.200s: %s", schema, status_message());
    assert_texts(&program, schema, good, true);
    assert_texts(&program, schema, bad, false);
    buffer_free(&program);
}

static void refused(const char *schema, const char *words)
{
    buffer program = {0};
    assert_int_equal(compile(schema, &program), STATUS_INVALID);
    assert_says(words);
    buffer_free(&program);
}

static void blanks_are_bounded(void **state)
{
    (void)state;
    check("{}", "{`a`:[1,2]}|{`a`: [1, 2]}|{ `a`: [ ] }|{\n  `a`: [\n\t\t1\n  ]\n}",
          " 1|1 |[  1]|[\n\n1]|[1 ,2]|{`a` :1}|{`a`:  1}|[1,]|[\n                                  "
          "       1]");
}

static void strings(void **state)
{
    (void)state;
    check("{`type`:`string`,`minLength`:2,`maxLength`:2}",
          "`ab`|`é😀`|`\\n\\/`|`\\ud83d\\ude00\\u00E9`",
          "`a`|`abc`|`\\ud83d\\ude00`|`a\\ud83d`|`a\n`|`a\xff`|`a\\x`");
    check("{`pattern`:`b+`,`maxLength`:3}", "`abc`|1", "`ac`|`abcd`");
    check("{`enum`:[`a\\u0000\\``,`bb`,`c`,1],`type`:`string`,`minLength`:2}", "`a\\u0000\\``|`bb`",
          "`c`|1|`a`");
    check("{`type`:`string`,`format`:`email`}", "`a.b+c@mail.example.org`", "`a@b`|`a..b@c.de`");
    check("{`type`:`string`,`format`:`ipv6`}",
          "`::`|`::1`|`1::`|`1:2:3:4:5:6:7:8`|`::ffff:1.2.3.4`", "`1::2::3`|`1:2:3:4:5:6:7`");
    check("{`type`:`string`,`format`:`password`,`x-order`:1,`maxLength`:null}", "`any`", "1");
    check("{`type`:`string`,`nullable`:true}", "null|``", "1");
}

static void numbers(void **state)
{
    (void)state;
    check("{`type`:`number`}", "0|-1|0.5|-0.25|1e5|6.02E+23|1e-05|9223372036854775807",
          "01|1.|.5|+1|-|1e|1e400|100000000000000000000");
    check("{`type`:`integer`,`minimum`:-9007199254740991,`maximum`:9007199254740991}",
          "0|9007199254740991|-9007199254740991", "9007199254740992|-9007199254740992|1.5");
    check("{`exclusiveMinimum`:0,`exclusiveMaximum`:1}", "0.001|0.9999999999999999|5e-3",
          "0|0.0|-0.0|1|1.0|0.99999999999999999|1e0");
    check("{`minimum`:1,`exclusiveMinimum`:true}", "2|1.5", "1|1.0");
    check("{`exclusiveMinimum`:9007199254740993}", "9007199254740994", "9007199254740993");
    check("{`enum`:[1,2.5,4,7],`maximum`:5,`multipleOf`:2}", "4", "1|2.5|7|2");
    check("{`type`:`number`,`not`:{`type`:`integer`}}", "1.5", "1|1.0|1.00000000000000001");
}

static void arrays(void **state)
{
    (void)state;
    check("{`items`:{`type`:`integer`},`minItems`:2,`maxItems`:3}", "[1,2]|[1,2,3]",
          "[]|[1]|[1,2,3,4]|[1,null]");
    check("{`prefixItems`:[{`const`:1},{`const`:2}],`items`:false}", "[]|[1]|[1,2]", "[2]|[1,2,3]");
    check("{`items`:[{`const`:1}],`additionalItems`:{`const`:2}}", "[1,2,2]", "[1,1]");
    check("{`items`:{`enum`:[`a`,1,1.0,null,`a`]},`uniqueItems`:true,`maxItems`:2}",
          "[]|[`a`,null]|[1]", "[`a`,`a`]|[1,1.0]|[`a`,1,null]");
}

static void objects(void **state)
{
    (void)state;
    check("{`required`:[`c`,`b`],`properties`:{`a`:{},`b`:{`type`:`null`}}}",
          "{`a`:1,`b`:null,`c`:2}|{`b`:null,`c`:2}",
          "{`c`:2}|{`b`:1,`c`:2}|{`b`:null,`c`:2,`d`:3}");
    check("{`properties`:{`a`:{`const`:1}},`additionalProperties`:{`const`:2}}",
          "{}|{`a`:1,`ab`:2}|{``:2}", "{`a`:2}|{`a`:1,`a`:2}|{`\\u0061`:2}|{`b`:1}");
    check("{`properties`:{`a`:{},`b`:{},`c`:{}},`minProperties`:2,`maxProperties`:2,"
          "`additionalProperties`:false}",
          "{`a`:1,`c`:1}|{`b`:1,`c`:1}", "{}|{`a`:1}|{`a`:1,`b`:1,`c`:1}");
    check("{`patternProperties`:{`^x`:{`type`:`integer`}},`properties`:{`x1`:{`minimum`:5}}}",
          "{`x1`:5,`x2`:0}", "{`x1`:null}|{`x1`:4}|{`x2`:null}");
    check("{`propertyNames`:{`maxLength`:1},`minProperties`:1}", "{`a`:1}", "{}|{`ab`:1}");
    check("{`const`:{`a`:[1,{}]}}", "{`a`: [1, {}]}", "{}|{`a`:[1]}|{`a`:[1,{`b`:1}]}");
}

static void references(void **state)
{
    (void)state;
    check("{`type`:`array`,`items`:{`$ref`:`#`}}", "[]|[[[]],[]]", "[1]|[[]");
    check("{`$ref`:`#/definitions/a~1b%25~0/0`,`maximum`:5,`$defs`:{`unused`:{`if`:{}}},"
          "`definitions`:{`a/b%~`:[{`type`:`integer`}]}}",
          "5", "6|null");
    check("{`$id`:`urn:a`,`$ref`:`urn:a#/$defs/b`,`$defs`:{`b`:{`const`:1}}}", "1", "2");
}

static void choices(void **state)
{
    (void)state;
    check("{`oneOf`:[{`type`:`string`},{`type`:[`string`,`null`]},{`const`:1}]}", "null|1", "`a`");
    check("{`type`:`integer`,`oneOf`:[{`maximum`:0},{`minimum`:10}]}", "0|10", "5");
    check("{`type`:`object`,`properties`:{`a`:{},`b`:{}},`oneOf`:[{`required`:[`a`]},{`required`:[`"
          "b`]}]}",
          "{`a`:1}|{`b`:1}", "{}|{`a`:1,`b`:1}");
    check("{`type`:`string`,`not`:{`enum`:[`a`,`b`]}}", "`c`|`ab`", "`a`|`\\u0061`");
    check("{`anyOf`:[{`not`:{}},{`type`:`null`}]}", "null", "1");
    check(
        "{`allOf`:[{`properties`:{`a`:{`minimum`:1}}},{`properties`:{`a`:{`maximum`:2},`b`:{}}}]}",
        "{`a`:2,`b`:1}", "{`a`:0}|{`a`:3}");
}

static void refusals_name_the_keyword_and_its_place(void **state)
{
    (void)state;
    refused("{`properties`:{`tags`:{`uniqueItems`:true}}}",
            "at #/properties/tags/uniqueItems, 'uniqueItems' is supported only");
    refused("{`anyOf`:[{},{`contains`:{}}]}", "at #/anyOf/1/contains, 'contains' is not supported");
    refused("{`oneOf`:[{`maximum`:3},{`minimum`:2}]}", "at #/oneOf, 'oneOf'");
    refused("{`not`:{`pattern`:`a`}}", "at #/not, 'not'");
    refused("{`minProperties`:2}", "at #/minProperties, 'minProperties'");
    refused("{`multipleOf`:1025}", "at #/multipleOf, 'multipleOf'");
    refused("{`multipleOf`:0}", "above 0");
    refused("{`pattern`:`(a)\\\\1`}", "at #/pattern, the 'pattern'");
    refused("{`type`:`str`}", "at #/type, 'type' must be");
    refused("{`minItems`:-1}", "'minItems' must be a whole number");
    refused("{`required`:true}", "'required' must be an array");
    refused("{`properties`:{`a`:`string`}}", "at #/properties/a, a schema must be an object");
    refused("{`$ref`:`#/$defs/a`}", "which the schema lacks");
    refused("{`$ref`:`other.json`}", "must point into this schema");
    refused("{`items`:{`$id`:`a`,`$ref`:`#`}}", "at #/items/$id, '$id'");
    refused("{`anyOf`:[{`$ref`:`#`}]}", "leads back here");
    refused("{`type`:`array`,`minItems`:1,`items`:{`type`:`integer`,`minimum`:2,`maximum`:1}}",
            "at #/items, no value fits");
    buffer program = {0};
    assert_int_equal(compile("{`type`:`array`,`minItems`:1,`items`:{`$ref`:`#`}}", &program),
                     STATUS_INVALID);
    buffer_free(&program);
}

/* The part has up to two %d, for its number and the next. */
static char *repeated(const char *head, const char *part, int count, const char *tail)
{
    buffer text = {0};
    buffer_puts(&text, head);
    for (int i = 0; i < count; i++)
        buffer_printf(&text, part, i, i + 1);
    buffer_puts(&text, tail);
    return text.data;
}

static void large_schemas_compile_or_are_refused(void **state)
{
    (void)state;
    char *text = repeated("{`properties`:{", "`p%d`:{`type`:`number`},", 5000, "`z`:{}}}");
    check(text, "{`p0`:1,`p4999`:2}", "{`p1`:null}");
    free(text);
    text = repeated("{`$ref`:`#/d/0`,`d`:{", "`%d`:{`type`:`array`,`items`:{`$ref`:`#/d/%d`}},",
                    5000, "`5000`:{}}}");
    check(text, "[[[]]]", "[[1]]");
    free(text);
    text = repeated("{`$ref`:`#/d/0`,`d`:{", "`%d`:{`$ref`:`#/d/%d`},", 5000, "`5000`:{}}}");
    refused(text, "nested more than 64 deep");
    free(text);
    text = repeated("{`allOf`:[", "{`anyOf`:[{`minLength`:%d},{`maxLength`:%d}]},", 40, "{}]}");
    refused(text, "too complex");
    free(text);
    text = repeated("{`allOf`:[", "{`minLength`:%d},", 200, "{}]}");
    refused(text, "more than 128");
    free(text);
    text = repeated("{`enum`:[", "%d,", 100000, "0]}");
    refused(text, "more than 100000 JSON values");
    free(text);
}

static void many_tools_share_a_builder(void **state)
{
    (void)state;
    cJSON *tree = parse("{`properties`:{`a`:{`type`:`string`},`b`:{`type`:`number`},"
                        "`c`:{`type`:`integer`},`d`:{`enum`:[`on`,`off`]}}}");
    grammar_builder *b = grammar_builder_create();
    grammar_node root;
    for (int i = 0; i < 1024; i++)
        if (grammar_schema_object(b, tree, &root) != STATUS_OK)
            fail_msg("tool %d: %s", i, status_message());
    buffer program = {0};
    assert_int_equal(grammar_builder_finish(b, root, &program), STATUS_OK);
    assert_texts(&program, "a tool", "{`d`:`on`}", true);
    assert_texts(&program, "a tool", "1|[]", false);
    buffer_free(&program);
    grammar_builder_destroy(b);
    cJSON_Delete(tree);
}

static const char *read_format(const char *body, buffer *program, openai_error *error)
{
    cJSON *tree = parse(body);
    grammar_builder *b = grammar_builder_create();
    grammar_node root;
    const char *field = openai_format_read(tree, b, &root, error);
    if (field)
        assert_int_equal(grammar_builder_finish(b, root, program), STATUS_OK);
    grammar_builder_destroy(b);
    cJSON_Delete(tree);
    return field;
}

static void each_field_gives_its_format(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"{`response_format`:{`type`:`json_object`}}", "response_format", "{`a`:1}", "[]"},
        {"{`response_format`:{`type`:`json_schema`,`json_schema`:{`schema`:{`const`:1}}}}",
         "response_format", "1", "2"},
        {"{`structured_outputs`:{`json`:`{\\`const\\`:1}`,`regex`:null}}", "structured_outputs",
         "1", "2"},
        {"{`structured_outputs`:{`json_object`:true}}", "structured_outputs", "{}", "1"},
        {"{`structured_outputs`:{`regex`:`a+`,`json_object`:false}}", "structured_outputs", "aa",
         "ab"},
        {"{`structured_outputs`:{`choice`:[`a.`,`é`]}}", "structured_outputs", "a.|é", "ab"},
        {"{`guided_json`:{`const`:1},`response_format`:{`type`:`text`}}", "guided_json", "1", "2"},
        {"{`guided_regex`:`a?`}", "guided_regex", "|a", "b"},
        {"{`guided_choice`:[`a`]}", "guided_choice", "a", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer program = {0};
        openai_error error = {0};
        const char *field = read_format(cases[i][0], &program, &error);
        assert_string_equal(error.message, "");
        assert_string_equal(field, cases[i][1]);
        assert_texts(&program, cases[i][0], cases[i][2], true);
        assert_texts(&program, cases[i][0], cases[i][3], false);
        buffer_free(&program);
    }
}

static void a_bad_format_is_a_400(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{`response_format`:{`type`:`text`},`structured_outputs`:{},`guided_json`:null}", NULL},
        {"{`response_format`:`json`}", "text, json_object or json_schema"},
        {"{`response_format`:{`type`:`json_schema`,`schema`:{}}}", "it needs"},
        {"{`structured_outputs`:[]}", "must be an object"},
        {"{`structured_outputs`:{`grammar`:`a`}}", "'structured_outputs.grammar' cannot be used"},
        {"{`structured_outputs`:{`json`:`{`}}", "cannot be read as JSON"},
        {"{`structured_outputs`:{`regex`:`a`,`choice`:[`a`]}}", "keep one"},
        {"{`guided_regex`:`a`,`response_format`:{`type`:`json_object`}}", "keep one"},
        {"{`guided_choice`:[]}", "array of 1 to"},
        {"{`guided_choice`:[1]}", "must be a string"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        openai_error error = {0};
        assert_null(read_format(cases[i][0], &(buffer){0}, &error));
        assert_int_equal(error.code, cases[i][1] ? 400 : 0);
        if (cases[i][1] && !strstr(error.message, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], error.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blanks_are_bounded),
        cmocka_unit_test(strings),
        cmocka_unit_test(numbers),
        cmocka_unit_test(arrays),
        cmocka_unit_test(objects),
        cmocka_unit_test(references),
        cmocka_unit_test(choices),
        cmocka_unit_test(refusals_name_the_keyword_and_its_place),
        cmocka_unit_test(large_schemas_compile_or_are_refused),
        cmocka_unit_test(many_tools_share_a_builder),
        cmocka_unit_test(each_field_gives_its_format),
        cmocka_unit_test(a_bad_format_is_a_400),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
