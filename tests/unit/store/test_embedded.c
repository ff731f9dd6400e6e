#include "base/path.h"
#include "scratch_store.h"
#include "store/transfer.h"

static void embed(const struct scratch_store *scratch)
{
    assert_shell(scratch->dir, "mkdir -p store/bucket");
    assert_int_equal(setenv(STORE_EMBEDDED_VARIABLE, scratch->root, 1), 0);
}

TEST(a_key_is_a_file_in_its_bucket)
{
    SCRATCH_STORE(scratch);
    embed(&scratch);
    SCOPED(store_freep) struct store *store = NULL;
    struct store_object object;
    assert_ok(store_open("s3://bucket/run/", &store, &err));
    assert_ok(store_check(store, &scratch.progress, &err));
    assert_ok(store_write(store, "a/b", "text", 4, NULL, &scratch.progress, &object, &err));
    assert_ok(store_copy(store, "a/b", &object, "c", &scratch.progress, NULL, &err));
    assert_file_holds(scratch.root, "bucket/run/a/b", "text");
    assert_file_holds(scratch.root, "bucket/run/c", "text");
    assert_fails(store_head(store, "d", &scratch.progress, NULL, &err), ERROR_NOT_FOUND,
                 "s3://bucket/run/d");

    SCOPED(strv_done) struct strv keys = {0};
    strv_split(&keys, "a/b c", " ");
    assert_ok(store_delete(store, &keys, &scratch.progress, &err));
    assert_tree(scratch.root, "bucket/");
}

TEST(an_input_is_a_prefix)
{
    SCRATCH_STORE(scratch);
    embed(&scratch);
    assert_shell(scratch.root, "cd bucket; mkdir -p d/train; touch d/train/a d/train.csv d/test");
    SCOPED(freep) char *dir = path_join(scratch.dir, "in");
    assert_ok(transfer_fetch_tree("s3://bucket/d/train", dir, &scratch.progress, &err));
    assert_tree(dir, "a train.csv");
    assert_fails(transfer_check_input("s3://bucket/../", &scratch.progress, &err), ERROR_NOT_FOUND,
                 "there is nothing at s3://bucket/../");
}

TEST(a_missing_bucket_is_not_made)
{
    SCRATCH_STORE(scratch);
    embed(&scratch);
    SCOPED(store_freep) struct store *store = NULL;
    assert_ok(store_open("s3://other/run", &store, &err));
    assert_fails(store_check(store, &scratch.progress, &err), ERROR_INVALID, "s3 mb s3://other");
    assert_fails(store_head(store, "a", &scratch.progress, NULL, &err), ERROR_INVALID, "other");
    assert_fails(store_write(store, "a", "", 0, NULL, &scratch.progress, NULL, &err), ERROR_INVALID,
                 "does not exist");
    assert_tree(scratch.root, "bucket/");
}

TEST(no_prefix_leaves_its_bucket)
{
    SCRATCH_STORE(scratch);
    embed(&scratch);
    assert_shell(scratch.root, "ln -s .. bucket/link");
    SCOPED(store_freep) struct store *store = NULL;
    assert_fails(store_open("s3://bucket/../other", &store, &err), ERROR_INVALID, "'..'");
    assert_ok(store_open("s3://bucket/link", &store, &err));
    assert_fails(store_write(store, "a", "", 0, NULL, &scratch.progress, NULL, &err), ERROR_INVALID,
                 "link");
    assert_tree(scratch.root, "bucket/ bucket/link@");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_is_a_file_in_its_bucket),
        cmocka_unit_test(an_input_is_a_prefix),
        cmocka_unit_test(a_missing_bucket_is_not_made),
        cmocka_unit_test(no_prefix_leaves_its_bucket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
