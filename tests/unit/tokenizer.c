#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>
#include <utf8proc.h>

#include "base/json.h"
#include "base/mem.h"
#include "base/utf8.h"
#include "tests/support/dice.h"
#include "tests/support/says.h"
#include "tests/support/scratch.h"
#include "tokenizer/nfc.h"
#include "tokenizer/tokenizer.h"

/* Ids 0..255 are the bytes, and these follow. No merge makes "cab". */
enum { AB = 256, BC, ABC, SPACE_A, AA, AAAA, CAB, SPACES, FIRST_ADDED };
#define MORE_TOKENS "'ab':256,'bc':257,'abc':258,'Ġa':259,'aa':260,'aaaa':261,'cab':262,'ĠĠ':263"
#define MERGES "['b c','a b','a bc','Ġ a','a a','aa aa','Ġ Ġ']"

#define BYTE_LEVEL "{'type':'ByteLevel','use_regex':false}"
#define SPLIT(regex) "{'type':'Split','behavior':'Isolated','pattern':{'Regex':'" regex "'}},"
#define STEPS(steps) "'pre_tokenizer':{'type':'Sequence','pretokenizers':[" steps BYTE_LEVEL "]},"
#define BOS_TEMPLATE                                                                               \
    "'post_processor':{'type':'TemplateProcessing','special_tokens':{'<s>':{'ids':[264]}},"        \
    "'single':[{'SpecialToken':{'id':'<s>'}},{'Sequence':{'id':'A'}}]},"

/* JSON with ' for ". `top` and `model` are members, each with its comma, that override the usual.
 */
typedef struct {
    const char *top, *model, *config, *map;
} recipe;

static void *folder;
static tokenizer *loaded;

static void put_json(const char *name, const char *text)
{
    char *json = mem_printf("%s", text ? text : "{}");
    for (char *c = json; *c; c++)
        *c = *c == '\'' ? '"' : *c;
    scratch_write(folder, name, json, strlen(json));
    free(json);
}

static status try_load(recipe r)
{
    buffer json = {0};
    buffer_puts(&json, "{'pre_tokenizer':{'type':'ByteLevel'},'model':{'type':'BPE','vocab':{");
    for (unsigned byte = 0, next = 0x100; byte < 256; byte++) {
        bool hidden = byte <= ' ' || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD;
        buffer_printf(&json, "'\\u%04x':%u,", hidden ? next++ : byte, byte);
    }
    buffer_printf(&json, MORE_TOKENS "},'merges':" MERGES ",%s'name':'test'},%s'version':'1.0'}",
                  r.model ? r.model : "", r.top ? r.top : "");
    put_json("tokenizer.json", json.data);
    put_json("tokenizer_config.json", r.config);
    put_json("special_tokens_map.json", r.map);
    buffer_free(&json);
    tokenizer_destroy(loaded);
    loaded = NULL;
    return tokenizer_load(folder, &loaded);
}

static void load(recipe r)
{
    if (try_load(r) != STATUS_OK)
        fail_msg("%s", status_message());
}

static void check_ids(const char *text, bool add_special, const uint32_t *ids, size_t count)
{
    token_list found = {0};
    assert_int_equal(tokenizer_encode(loaded, text, strlen(text), add_special, &found), STATUS_OK);
    assert_int_equal(found.count, count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(found.ids[i], ids[i]);
    free(found.ids);
}

#define IDS(...) (const uint32_t[]){__VA_ARGS__}, COUNT_OF(((const uint32_t[]){__VA_ARGS__}))
#define EXPECT(text, ...) check_ids(text, true, IDS(__VA_ARGS__))

static void merges_by_rank_then_from_the_left(void **state)
{
    (void)state;
    static const recipe forms[] = {
        {0},
        {.model = "'merges':[['b','c'],['a','b'],['a','bc'],['Ġ','a'],['a','a'],['aa','aa']],"},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        load(forms[i]);
        EXPECT("abc", ABC);
        EXPECT("abd", AB, 'd');
        EXPECT("aaaaaaa", AAAA, AA, 'a');
        EXPECT("b ab a", 'b', ' ', AB, SPACE_A);
        EXPECT("cab", 'c', AB);
        check_ids("", true, NULL, 0);
    }
    load((recipe){.model = "'ignore_merges':true,"});
    EXPECT("cab", CAB);
    EXPECT("cabc", 'c', ABC);
}

static void a_missing_byte_is_dropped_or_unknown(void **state)
{
    (void)state;
#define FEW_BYTES "'vocab':{'a':0,'b':1,'ab':2,'?':3},'merges':['a b'],"
    load((recipe){.model = FEW_BYTES});
    EXPECT("axyb", 2);
    check_ids("x", true, NULL, 0);
    load((recipe){.model = FEW_BYTES "'unk_token':'?',"});
    EXPECT("axyb", 0, 3, 3, 1);
    load((recipe){.model = FEW_BYTES "'unk_token':'?','fuse_unk':true,"});
    EXPECT("axybz", 0, 3, 1, 3);
}

static void a_word_is_not_taken_for_one_that_starts_alike(void **state)
{
    (void)state;
    load((recipe){.top = STEPS(""),
                  .model = "'vocab':{'a':0,'Ā':1,'aaaaaaaa':2,'aaaaaaaaaaa':3,'aaaaaaaaaaaa':4},"
                           "'merges':[],'ignore_merges':true,"});
    EXPECT("aaaaaaaa", 2);
    EXPECT("aaaaaaaaaaa", 3);
    EXPECT("aaaaaaaaaaaa", 4);
    EXPECT("aaaaaaaaaaaaa", 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    token_list ids = {0};
    assert_int_equal(tokenizer_encode(loaded, "a\0", 2, false, &ids), STATUS_OK);
    assert_int_equal(ids.count, 2);
    free(ids.ids);
}

static void a_long_word_has_no_seams(void **state)
{
    (void)state;
    /* The dropped bytes put any distance between merges that depend on each other. */
    load((recipe){.model = "'vocab':{'a':0,'b':1,'c':2,'bc':3,'abc':4},'merges':['b c','a bc'],"});
    dice d = {9};
    for (int round = 0; round < 100; round++) {
        buffer text = {0};
        token_list ids = {0};
        for (uint32_t i = dice_between(&d, 1, 5000); i > 0; i--) {
            bool whole = dice_one_in(&d, 2);
            buffer_puts(&text, whole ? "ab" : "ac");
            for (uint32_t gap = dice_one_in(&d, 2000) ? dice_below(&d, 5000) : 0; gap > 0; gap--)
                buffer_putc(&text, 'x');
            buffer_puts(&text, whole ? "c" : "");
            token_list_append(&ids, whole ? 4 : 0);
            if (!whole)
                token_list_append(&ids, 2);
        }
        check_ids(text.data, true, ids.ids, ids.count);
        free(ids.ids);
        buffer_free(&text);
    }
}

static void patterns_cut_in_a_chain(void **state)
{
    (void)state;
    load((recipe){.top = STEPS(SPLIT("a{3}") SPLIT("c"))});
    EXPECT("aaaabcab", AA, 'a', AB, 'c', AB);
    load((recipe){.top = STEPS(SPLIT("x*"))}); /* Empty matches cut too. */
    EXPECT("abéab", 'a', 'b', 0xC3, 0xA9, 'a', 'b');
    load((recipe){.top = STEPS(SPLIT("\\\\sa"))}); /* U+180E is no space. */
    EXPECT("\u180eab\tab", 0xE1, 0xA0, 0x8E, AB, '\t', 'a', 'b');
}

static void added_tokens_obey_their_flags(void **state)
{
    (void)state;
    load((recipe){.top = "'added_tokens':[{'id':265,'content':'<a>b','rstrip':true},"
                         "{'id':264,'content':'<a>','special':true,'normalized':true},"
                         "{'id':266,'content':'<l>','lstrip':true},"
                         "{'id':267,'content':'ww','single_word':true}],",
                  .config = "{'added_tokens_decoder':{'268':{'content':'é>'}}}"});
    EXPECT("<a><a>b \u3000\nc<a", 264, 265, 'c', '<', 'a');
    EXPECT("c \t<l> ", 'c', 266, ' ');
    EXPECT("ww,_ww,wwé,ww", 267, ',', '_', 'w', 'w', ',', 'w', 'w', 0xC3, 0xA9, ',', 267);
    EXPECT("é>", 268);
    assert_int_equal(tokenizer_size(loaded), 269);
    assert_true(tokenizer_is_special(loaded, 264));
    assert_false(tokenizer_is_special(loaded, 265) || tokenizer_is_special(loaded, 269));
    size_t size;
    assert_memory_equal(tokenizer_bytes(loaded, 268, &size), "é>", 3);
    tokenizer_bytes(loaded, 269, &size);
    assert_int_equal(size, 0);
}

static void the_vocabulary_grows_for_added_tokens(void **state)
{
    (void)state;
    buffer config = {0};
    buffer_puts(&config, "{'additional_special_tokens':['<0>'");
    for (int i = 1; i < 1000; i++)
        buffer_printf(&config, ",'<%d>'", i);
    buffer_puts(&config, ",'<7>']}");
    load((recipe){.config = config.data, .model = "'ignore_merges':true,"});
    buffer_free(&config);
    assert_int_equal(tokenizer_size(loaded), FIRST_ADDED + 1000);
    EXPECT("<999>cab<7>", FIRST_ADDED + 999, CAB, FIRST_ADDED + 7);
}

static void roles_come_by_name_in_any_form(void **state)
{
    (void)state;
    load((recipe){.config = "{'eos_token':'ab','bos_token':{'content':'<s>'},'unk_token':null}"});
    assert_int_equal(tokenizer_role(loaded, "eos_token"), AB);
    assert_int_equal(tokenizer_role(loaded, "bos_token"), FIRST_ADDED);
    assert_int_equal(tokenizer_role(loaded, "unk_token"), TOKENIZER_NONE);
    assert_true(tokenizer_is_special(loaded, AB));
    EXPECT("<s>abc", FIRST_ADDED, AB, 'c');

    load((recipe){.config = "{'eos_token':'ab'}", .map = "{'eos_token':'bc'}"});
    assert_int_equal(tokenizer_role(loaded, "eos_token"), BC);
    load((recipe){.config = "{'eos_token':'ab','added_tokens_decoder':{}}",
                  .map = "{'eos_token':'bc'}"});
    assert_int_equal(tokenizer_role(loaded, "eos_token"), AB);
}

static void there_is_one_bos_whoever_asks_for_it(void **state)
{
    (void)state;
#define BOS "'added_tokens':[{'id':264,'content':'<s>','special':true}],"
#define ASKING "{'bos_token':'<s>','add_bos_token':true}"
    static const recipe ways[] = {{.top = BOS BOS_TEMPLATE},
                                  {.top = BOS, .config = ASKING},
                                  {.top = BOS BOS_TEMPLATE, .config = ASKING}};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        load(ways[i]);
        EXPECT("x", 264, 'x');
        check_ids("<s>x", false, IDS(264, 'x'));
    }
    load((recipe){.config = "{'bos_token':'<s>','eos_token':'</s>','add_eos_token':true}"});
    EXPECT("x", 'x', 265);
}

static void normalizes_round_the_faults_of_utf8proc(void **state)
{
    (void)state;
    load((recipe){.top = "'normalizer':{'type':'Sequence','normalizers':[{'type':'NFC'}]},"
                         "'added_tokens':[{'id':264,'content':'<e\u0301>','normalized':true},"
                         "{'id':265,'content':'[é]','normalized':false}],"});
    EXPECT("e\u0301", 0xC3, 0xA9);
    EXPECT("\uac00\u11a7", 0xEA, 0xB0, 0x80, 0xE1, 0x86, 0xA7);
    EXPECT("<é>[é][e\u0301]", 264, 265, '[', 0xC3, 0xA9, ']');

    static const char *const marks[] = {"\u0316", "\u0f73"};
    for (size_t m = 0; m < COUNT_OF(marks); m++) {
        buffer text = {0};
        token_list ids = {0};
        buffer_append(&text, "[é]\0x", 6);
        for (int i = 0; i < NFC_MAX_MARKS; i++)
            buffer_puts(&text, marks[m]);
        assert_int_equal(tokenizer_encode(loaded, text.data, text.size, true, &ids), STATUS_OK);
        size_t count = ids.count;
        assert_true(count > NFC_MAX_MARKS);
        buffer_puts(&text, marks[m]);
        assert_int_equal(tokenizer_encode(loaded, text.data, text.size, true, &ids),
                         STATUS_INVALID);
        assert_says("combining marks");
        assert_int_equal(ids.count, count);
        free(ids.ids);
        buffer_free(&text);
    }
}

static void normalizing_by_runs_equals_normalizing_at_once(void **state)
{
    (void)state;
    static const char *const parts[] = {"a",      "e ",     "<",      "é",      "\u02ff",
                                        "\u0300", "\u0323", "\u0338", "\u0344", "\u212b",
                                        "\u1100", "\u1161", "\u11a8", "😀"};
    dice d = {7};
    for (int round = 0; round < 2000; round++) {
        buffer text = {0}, found = {0};
        for (uint32_t i = dice_between(&d, 1, 8); i > 0; i--)
            buffer_puts(&text, parts[dice_below(&d, COUNT_OF(parts))]);
        assert_int_equal(nfc_append(&found, text.data, text.size), STATUS_OK);
        char *whole = (char *)utf8proc_NFC((const utf8proc_uint8_t *)text.data);
        assert_string_equal(found.data, whole);
        free(whole);
        buffer_free(&text);
        buffer_free(&found);
    }
}

/* Words of every size round the longest that is remembered, in tables that they crowd. */
static void a_word_that_comes_again_has_the_same_ids(void **state)
{
    (void)state;
    load((recipe){0});
    dice d = {8};
    for (int round = 0; round < 200; round++) {
        buffer text = {0};
        token_list together = {0}, apart = {0};
        token_list_append(&together, 'x');
        token_list_append(&apart, 'x');
        for (int i = 0; i <= round; i++) {
            size_t start = text.size;
            buffer_printf(&text, " %.*s%c", (int)dice_below(&d, 29),
                          "abcaaaabcxaaabbcabcaaaaaabcab", "abc"[dice_below(&d, 3)]);
            assert_int_equal(
                tokenizer_encode(loaded, text.data + start, text.size - start, false, &apart),
                STATUS_OK);
        }
        assert_int_equal(tokenizer_encode(loaded, text.data, text.size, false, &together),
                         STATUS_OK);
        assert_int_equal(together.count, apart.count);
        assert_memory_equal(together.ids, apart.ids, apart.count * sizeof *apart.ids);
        free(together.ids);
        free(apart.ids);
        buffer_free(&text);
    }
}

static void refuses_by_name(void **state)
{
    (void)state;
    static const struct {
        recipe files;
        const char *words;
    } cases[] = {
        {{.top = "'normalizer':{'type':'NFKC'},"}, "tokenizer.json: the normalizer \"NFKC\""},
        {{.top = STEPS("{'type':'Metaspace'},")}, "\"Metaspace\""},
        {{.top = STEPS(BYTE_LEVEL ",")}, "may not follow"},
        {{.top = STEPS(SPLIT("("))}, "cannot compile"},
        {{.top = STEPS(SPLIT("[a&&b]"))}, "&&"},
        {{.top = STEPS("{'type':'Split','behavior':'Removed'},")}, "\"Removed\""},
        {{.top = "'pre_tokenizer':null,"}, "no ByteLevel"},
        {{.top = "'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':true},"}, "add_prefix"},
        {{.top = "'decoder':{'type':'WordPiece'},"}, "\"WordPiece\""},
        {{.top = "'post_processor':{'type':'BertProcessing'},"}, "\"BertProcessing\""},
        {{.top = BOS_TEMPLATE}, "\"<s>\" is no token"},
        {{.top = "'added_tokens':[{'id':264}],"}, "tokenizer.json: added_tokens"},
        {{.model = "'type':'Unigram',"}, "\"Unigram\""},
        {{.model = "'byte_fallback':true,"}, "byte_fallback"},
        {{.model = "'dropout':0.1,"}, "dropout"},
        {{.model = "'end_of_word_suffix':'</w>',"}, "end_of_word_suffix"},
        {{.model = "'vocab':{'a':0,'b':0},"}, "at \"b\""},
        {{.model = "'vocab':{'a':4000000000},"}, "at \"a\""},
        {{.model = "'merges':['a b','x y'],"}, "entry 2 of model.merges, for \"xy\""},
        {{.model = "'merges':[['a']],"}, "not a pair"},
        {{.config = "{'eos_token':2}"}, "tokenizer_config.json: eos_token"},
        {{.config = "{'add_bos_token':'true'}"}, "add_bos_token must be"},
        {{.map = "{"}, "special_tokens_map.json"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_not_equal(try_load(cases[i].files), STATUS_OK);
        assert_says(cases[i].words);
    }
}

static void check_round_trip(const buffer *text)
{
    token_list ids = {0};
    buffer back = {0};
    tokenizer_stream stream = {0};
    assert_int_equal(tokenizer_encode(loaded, text->data, text->size, false, &ids), STATUS_OK);
    for (size_t i = 0, size; i < ids.count; i++) {
        const char *bytes = tokenizer_bytes(loaded, ids.ids[i], &size);
        tokenizer_stream_push(&stream, bytes, size, &back);
    }
    assert_int_equal(back.size, text->size);
    assert_memory_equal(buffer_text(&back), buffer_text(text), text->size);
    free(ids.ids);
    buffer_free(&back);
}

static void any_text_comes_back_whole(void **state)
{
    (void)state;
    static const char *const parts[] = {"a", "b", "c", " ", "\n", "7", "'s", "é", "中", "😀", "<s>"};
    load((recipe){.top = BOS});
    dice d = {1};
    buffer text = {0};
    for (int round = 0; round < 2000; round++) {
        buffer_truncate(&text, 0);
        for (uint32_t i = dice_below(&d, 40); i > 0; i--)
            if (dice_one_in(&d, 8))
                buffer_putc(&text, (char)dice_below(&d, 128));
            else
                buffer_puts(&text, parts[dice_below(&d, COUNT_OF(parts))]);
        check_round_trip(&text);
    }
    for (const char *c = "a "; *c; c++) { /* One word of half a megabyte. */
        memset(buffer_extend(&text, 1 << 19), *c, 1 << 19);
        check_round_trip(&text);
        buffer_truncate(&text, 0);
    }
    buffer_free(&text);
    assert_int_equal(tokenizer_encode(loaded, "a\xC3", 2, false, &(token_list){0}), STATUS_INVALID);
}

static void streaming_equals_decoding_at_once(void **state)
{
    (void)state;
    buffer text = {0}, whole = {0};
    tokenizer_stream stream = {0};
    tokenizer_stream_push(&stream, "\xF0\x9F\x98", 3, &text);
    assert_int_equal(text.size, 0);
    tokenizer_stream_push(&stream, "\x80\x80\xF0\x9F", 4, &text);
    tokenizer_stream_flush(&stream, &text);
    assert_string_equal(text.data, "😀" UTF8_REPLACEMENT UTF8_REPLACEMENT);

    static const char edges[] = "a\x80\x8F\x90\x9F\xA0\xBF\xC1\xC2\xDF\xE0\xE1\xED\xF0\xF4\xF5";
    dice d = {2};
    for (int round = 0; round < 20000; round++) {
        char bytes[8];
        buffer_truncate(&text, 0);
        buffer_truncate(&whole, 0);
        buffer_putc(&text, '"');
        for (size_t i = 0; i < sizeof bytes; i++) {
            bytes[i] = edges[dice_below(&d, sizeof edges - 1)];
            tokenizer_stream_push(&stream, &bytes[i], 1, &text);
        }
        tokenizer_stream_flush(&stream, &text);
        buffer_putc(&text, '"');
        json_write_string(&whole, bytes, sizeof bytes);
        assert_string_equal(text.data, whole.data);
    }
    buffer_free(&text);
    buffer_free(&whole);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_by_rank_then_from_the_left),
        cmocka_unit_test(a_missing_byte_is_dropped_or_unknown),
        cmocka_unit_test(a_word_is_not_taken_for_one_that_starts_alike),
        cmocka_unit_test(a_long_word_has_no_seams),
        cmocka_unit_test(patterns_cut_in_a_chain),
        cmocka_unit_test(added_tokens_obey_their_flags),
        cmocka_unit_test(the_vocabulary_grows_for_added_tokens),
        cmocka_unit_test(roles_come_by_name_in_any_form),
        cmocka_unit_test(there_is_one_bos_whoever_asks_for_it),
        cmocka_unit_test(normalizes_round_the_faults_of_utf8proc),
        cmocka_unit_test(normalizing_by_runs_equals_normalizing_at_once),
        cmocka_unit_test(a_word_that_comes_again_has_the_same_ids),
        cmocka_unit_test(refuses_by_name),
        cmocka_unit_test(any_text_comes_back_whole),
        cmocka_unit_test(streaming_equals_decoding_at_once),
    };
    if (scratch_create(&folder) != 0)
        return EXIT_FAILURE;
    int failure_count = cmocka_run_group_tests(tests, NULL, NULL);
    tokenizer_destroy(loaded);
    scratch_remove(&folder);
    return failure_count;
}
