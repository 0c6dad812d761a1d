/* The names and the cache. Downloads are tested end to end, against a mock hub. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/file.h"
#include "base/mem.h"
#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/settings.h"
#include "tests/support/scratch.h"

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define MODEL "models--org--name/"
#define SNAPSHOT MODEL "snapshots/" COMMIT

static void no_name_leaves_the_cache(void **state)
{
    (void)state;
    static const char *const bad[] = {"", ".", "..", "../a", "a/..", "/a", "a/", "a//b", "a\nb"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(hub_is_model_name(bad[i]) || hub_is_revision(bad[i]) ||
                     hub_is_file_name(bad[i]));
    assert_true(hub_is_model_name("gpt2") && hub_is_model_name("Qwen/Qwen2.5-0.5B_x"));
    assert_false(hub_is_model_name("a/b/c") || hub_is_model_name("a--b") ||
                 hub_is_model_name("~/a") || hub_is_model_name("a/b?c"));
    assert_true(hub_is_revision("refs/pr/1") && hub_is_file_name("a..b.safetensors"));
    assert_false(hub_is_file_name("a/b"));

    hub_hash hash;
    assert_true(hub_hash_parse(COMMIT "\"", 40, HUB_SHA1_DIGITS, &hash));
    assert_string_equal(hash.text, COMMIT);
    assert_false(hub_hash_parse(COMMIT, 39, HUB_SHA1_DIGITS, &hash));
    assert_false(hub_hash_parse("../" COMMIT, 40, HUB_SHA1_DIGITS, &hash));
}

static void each_variable_overrides_the_one_before(void **state)
{
    (void)state;
    static const char *const steps[][3] = {
        {"HOME", "/h", "/h/.cache/huggingface/hub"},
        {"XDG_CACHE_HOME", "/x", "/x/huggingface/hub"},
        {"HF_HOME", "~/hf", "/h/hf/hub"},
        {"HUGGINGFACE_HUB_CACHE", "/old", "/old"},
        {"HF_HUB_CACHE", "/new", "/new"},
        {"HF_HUB_CACHE", "", "/old"},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        unsetenv(steps[i][0]);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        buffer path = {0};
        setenv(steps[i][0], steps[i][1], 1);
        assert_int_equal(hub_setting_cache(&path), STATUS_OK);
        assert_string_equal(path.data, steps[i][2]);
        buffer_free(&path);
    }
}

/* `lacking` is what the refusal must name, or NULL if the snapshot must be found. */
static void check_find(const char *revision, hub_need need, const char *lacking)
{
    char *folder = NULL;
    status s = hub_find("org/name", revision, need, &folder);
    assert_int_equal(s, lacking ? STATUS_NOT_FOUND : STATUS_OK);
    assert_non_null(lacking ? strstr(status_message(), lacking) : strstr(folder, SNAPSHOT));
    free(folder);
}

static void a_snapshot_counts_only_when_it_is_whole(void **state)
{
    static const char index[] =
        "{\"weight_map\": {\"a\": \"one\", \"b\": \"two\", \"c\": \"one\"}}";
    const char *root = *state;
    assert_int_equal(file_make_folder(hub_path_format("%s/" SNAPSHOT, root).text), STATUS_OK);
    assert_int_equal(file_make_folder(hub_path_format("%s/" MODEL "refs", root).text), STATUS_OK);
    setenv("HF_HUB_CACHE", root, 1);
    setenv("HF_HUB_OFFLINE", "True", 1);

    scratch_write(root, SNAPSHOT "/config.json", "{}", 2);
    check_find(NULL, HUB_METADATA, "no revision \"main\"");
    scratch_write(root, MODEL "refs/main", COMMIT "\n", 41);
    check_find(NULL, HUB_METADATA, "lacks tokenizer.json");
    scratch_write(root, SNAPSHOT "/tokenizer.json", "{}", 2);
    check_find(NULL, HUB_METADATA, NULL);
    check_find(NULL, HUB_WEIGHTS, "lacks model.safetensors");
    scratch_write(root, SNAPSHOT "/model.safetensors.index.json", index, sizeof index - 1);
    scratch_write(root, SNAPSHOT "/one", "1", 1);
    check_find(NULL, HUB_WEIGHTS, "lacks two");
    scratch_write(root, SNAPSHOT "/two", "2", 1);
    check_find(NULL, HUB_WEIGHTS, NULL);
    check_find(COMMIT, HUB_WEIGHTS, NULL);
    check_find("v2", HUB_WEIGHTS, "no revision \"v2\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_name_leaves_the_cache),
        cmocka_unit_test(each_variable_overrides_the_one_before),
        SCRATCH_TEST(a_snapshot_counts_only_when_it_is_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
