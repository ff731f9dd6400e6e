#include "base/path.h"
#include "base/units.h"
#include "host/artifacts.h"
#include "scratch_store.h"

TEST(a_model_of_several_parts_is_one_archive_and_counted_by_its_files)
{
    SCRATCH_STORE(s);
    SCOPED(freep) char *model = path_join(s.dir, "model");
    SCOPED(buf_done) struct buf weights = bytes_random(1, 9 * MIB);
    bytes_to_file(model, "weights", &weights);
    assert_shell(model, "truncate -s 2M zeros");
    assert_ok(artifacts_pack(model, s.store, "job/model.tar.gz", &s.progress, &err));
    assert_tree(s.root, "job/ job/model.tar.gz");
    assert_shell(s.dir, "mkdir out; tar xzf store/job/model.tar.gz -C out; diff -r model out");
    assert_int_equal(s.progress.total_bytes, 11 * MIB);
    assert_int_equal(s.progress.done_bytes, 11 * MIB);
}

TEST(a_missing_folder_is_empty)
{
    SCRATCH_STORE(s);
    SCOPED(freep) char *model = path_join(s.dir, "model");
    assert_ok(artifacts_pack(model, s.store, "model.tar.gz", &s.progress, &err));
    assert_ok(artifacts_copy(model, s.store, "model", &s.progress, &err));
    assert_tree(s.root, "model.tar.gz");
    assert_shell(s.root, "tar xzf model.tar.gz");
    assert_int_equal(s.progress.done_bytes, 0);
}

TEST(cancelling_keeps_the_earlier_archive)
{
    SCRATCH_STORE(s);
    SCOPED(freep) char *model = path_join(s.dir, "model");
    scratch_write(model, "a", "text");
    scratch_store_put(&s, "key", "earlier");
    s.progress.cancelled = true;
    assert_fails(artifacts_pack(model, s.store, "key", &s.progress, &err), ERROR_CANCELLED, "");
    assert_fails(artifacts_copy(model, s.store, "", &s.progress, &err), ERROR_CANCELLED, "");
    assert_tree(s.root, "key");
    assert_file_holds(s.root, "key", "earlier");
}

TEST(a_copy_has_the_files_and_follows_no_link_out)
{
    SCRATCH_STORE(s);
    SCOPED(freep) char *model = path_join(s.dir, "model");
    assert_shell(s.dir,
                 "mkdir -p model/d; echo other > other; cd model; printf 12 > d/a; mkfifo pipe"
                 "; ln -s d/a best; ln -s ../other out; ln -s loop loop; ln -s d folder");
    assert_ok(artifacts_copy(model, s.store, "job/model", &s.progress, &err));
    assert_tree(s.root, "job/ job/model/ job/model/best job/model/d/ job/model/d/a");
    assert_file_holds(s.root, "job/model/best", "12");
    assert_int_equal(s.progress.total_bytes, 4);
    assert_int_equal(s.progress.done_bytes, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_of_several_parts_is_one_archive_and_counted_by_its_files),
        cmocka_unit_test(a_missing_folder_is_empty),
        cmocka_unit_test(cancelling_keeps_the_earlier_archive),
        cmocka_unit_test(a_copy_has_the_files_and_follows_no_link_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
