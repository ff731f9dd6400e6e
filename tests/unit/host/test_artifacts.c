#include "base/path.h"
#include "base/units.h"
#include "host/output/artifacts.h"
#include "scratch_store.h"

TEST(a_model_of_several_parts_is_one_archive_and_counted_by_its_files)
{
    SCRATCH_STORE(s);
    SCOPED(freep) char *model = path_join(s.dir, "model");
    SCOPED(buf_done) struct buf weights = bytes_random(1, 9 * MIB);
    bytes_to_file(model, "weights", &weights);
    assert_shell(model, "truncate -s 2M zeros");
    assert_ok(artifacts_pack(model, NULL, s.store, "job/model.tar.gz", &s.progress, &err));
    assert_tree(s.root, "job/ job/model.tar.gz");
    assert_shell(s.dir, "mkdir out; tar xzf store/job/model.tar.gz -C out; diff -r model out");
    assert_int_equal(s.progress.total_bytes, 11 * MIB);
    assert_int_equal(s.progress.done_bytes, 11 * MIB);
}

TEST(a_missing_folder_is_empty)
{
    SCRATCH_STORE(s);
    SCOPED(freep) char *model = path_join(s.dir, "model");
    assert_ok(artifacts_pack(model, NULL, s.store, "model.tar.gz", &s.progress, &err));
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
    assert_fails(artifacts_pack(model, NULL, s.store, "key", &s.progress, &err), ERROR_CANCELLED,
                 "");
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

/* Stores the folders algo-2 and algo-3 as parts, and merges them with algo-1. algo-4 has none. */
static void merge(struct scratch_store *s, bool packed, struct artifacts_parts *parts)
{
    static char *const hosts[] = {"algo-2", "algo-3", "algo-4", NULL};
    struct error err;
    for (size_t i = 0; i < 2; i++) {
        SCOPED(freep) char *dir = path_join(s->dir, hosts[i]);
        SCOPED(freep) char *key = path_join(hosts[i], packed ? "model.tar.gz" : "model");
        assert_ok(packed ? artifacts_pack(dir, NULL, s->store, key, &s->progress, &err)
                         : artifacts_copy(dir, s->store, key, &s->progress, &err));
    }
    SCOPED(freep) char *dir = path_join(s->dir, "algo-1");
    assert_ok(artifacts_merge_find(parts, s->store, hosts, "model", packed, &s->progress, &err));
    assert_ok(packed ? artifacts_pack(dir, parts, s->store, "model.tar.gz", &s->progress, &err)
                     : artifacts_copy(dir, s->store, "model", &s->progress, &err) &&
                           artifacts_merge_copy(parts, dir, s->store, "model", &s->progress, &err));
    assert_ok(artifacts_merge_remove(parts, s->store, &s->progress, &err));
    if (packed) {
        assert_shell(s->root, "test -z \"$(tar tzf model.tar.gz | sort | uniq -d)\"");
        assert_shell(s->root, "mkdir model; tar xzf model.tar.gz -C model; rm model.tar.gz");
    }
}

TEST(parts_merge_and_equal_files_are_there_once)
{
    for (int packed = 0; packed < 2; packed++) {
        SCRATCH_STORE(s);
        SCOPED(artifacts_parts_done) struct artifacts_parts parts = {0};
        assert_shell(s.dir, "head -c 3M /dev/urandom > big; for n in 1 2 3; do mkdir -p algo-$n/d"
                            "; cp big algo-$n; printf $n > algo-$n/d/$n; ln -s big algo-$n/best"
                            "; done; ln algo-3/big algo-3/hard; echo x | tee algo-2/x > algo-3/x");
        merge(&s, packed, &parts);
        assert_shell(s.root, "test \"$(echo * model/* model/d/*)\" = 'model model/best model/big "
                             "model/d model/hard model/x model/d/1 model/d/2 model/d/3'");
        assert_shell(s.root, "cmp model/big ../big; cmp model/hard ../big; cmp model/best ../big");
        assert_file_holds(s.root, "model/d/3", "3");
        assert_int_equal(s.progress.done_bytes, s.progress.total_bytes);
    }
}

TEST(where_names_clash_the_earlier_host_wins_and_the_other_part_stays)
{
    for (int packed = 0; packed < 2; packed++) {
        SCRATCH_STORE(s);
        SCOPED(artifacts_parts_done) struct artifacts_parts parts = {0};
        assert_shell(s.dir, "mkdir -p algo-1/d algo-2/f/g algo-3; printf 1 | tee algo-1/a algo-1/f"
                            " algo-3/a > algo-1/d/in; printf 2 | tee algo-2/a algo-2/d algo-2/new"
                            " > algo-2/f/g/in; ln algo-2/a algo-2/hard");
        merge(&s, packed, &parts);
        assert_owned_equal(strv_join(&parts.all.items[0].clashes, " "),
                           packed ? "a d f f/g f/g/in hard" : "a d f/g/in");
        assert_int_equal(parts.all.items[1].clashes.len, 0);
        assert_file_holds(s.root, "model/a", "1");
        assert_file_holds(s.root, "model/f", "1");
        assert_file_holds(s.root, "model/d/in", "1");
        assert_file_holds(s.root, "model/new", "2");
        assert_shell(s.root, "test -d algo-2; test ! -e algo-3");
    }
}

TEST(a_damaged_part_is_named_and_no_archive_is_stored)
{
    SCRATCH_STORE(s);
    SCOPED(artifacts_parts_done) struct artifacts_parts parts = {0};
    SCOPED(freep) char *model = path_join(s.dir, "model");
    assert_shell(s.dir, "mkdir -p model store/algo-2; seq 100000 > a"
                        "; tar czf whole a; head -c 9999 whole > store/algo-2/model.tar.gz");
    assert_ok(artifacts_merge_find(&parts, s.store, (char *[]){"algo-2", NULL}, "model", true,
                                   &s.progress, &err));
    assert_fails(artifacts_pack(model, &parts, s.store, "model.tar.gz", &s.progress, &err),
                 ERROR_CORRUPT, "algo-2/model.tar.gz");
    assert_tree(s.root, "algo-2/ algo-2/model.tar.gz");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_of_several_parts_is_one_archive_and_counted_by_its_files),
        cmocka_unit_test(a_missing_folder_is_empty),
        cmocka_unit_test(parts_merge_and_equal_files_are_there_once),
        cmocka_unit_test(where_names_clash_the_earlier_host_wins_and_the_other_part_stays),
        cmocka_unit_test(a_damaged_part_is_named_and_no_archive_is_stored),
        cmocka_unit_test(cancelling_keeps_the_earlier_archive),
        cmocka_unit_test(a_copy_has_the_files_and_follows_no_link_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
