#include <string.h>

#include "host/fastfile/read_ahead.h"
#include "unit.h"

struct listed {
    const char *key; /* also its path, less a final slash */
    int64_t size;
};

static bool build(struct object_tree *tree, const struct listed *listed, const size_t *chosen,
                  size_t count, struct error *err)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    bool ok = object_tree_init(tree, dir, err);
    for (; ok && listed->key; listed++) {
        size_t len = strlen(listed->key);
        SCOPED(freep) char *path = xstrndup(listed->key, len - (listed->key[len - 1] == '/'));
        ok = object_tree_add(tree, listed->key, path,
                             &(struct store_object){.size = listed->size, .etag = "tag"}, err);
    }
    return ok && object_tree_build(tree, chosen, count, err);
}

/* Also checks that each name leads back to its node. */
static void show(const struct object_tree *tree, uint32_t folder, struct buf *out)
{
    const struct object_node *node = &tree->nodes.items[folder];
    for (uint32_t i = node->first_child; i < node->first_child + node->children; i++) {
        SCOPED(freep)
        char *name = xstrndup(object_tree_name(tree, i), tree->nodes.items[i].name_len);
        uint32_t found = 0;
        assert_true(object_tree_find(tree, folder, name, &found));
        assert_int_equal(found, i);
        assert_int_equal(tree->nodes.items[i].parent, folder);
        buf_printf(out, "%s%s", i > node->first_child ? " " : "", name);
        if (tree->nodes.items[i].is_folder) {
            buf_add_char(out, '(');
            show(tree, i, out);
            buf_add_char(out, ')');
        }
    }
}

static const struct listed mixed[] = {
    {"a.txt", 1}, {"a/z", 2},  {"a-", 3},       {"a/b/c", 4}, {"a", 0},
    {"e/", 0},    {"a/b!", 5}, {"\xc3\xbc", 6}, {"a/b/", 0},  {0},
};

TEST(keys_become_files_and_folders)
{
    SCOPED(object_tree_done) struct object_tree tree = {0};
    SCOPED(buf_done) struct buf shown = {0};
    struct error err;
    assert_ok(build(&tree, mixed, NULL, 0, &err));
    show(&tree, OBJECT_TREE_ROOT, &shown);
    assert_string_equal(shown.data, "a(b(c) b! z) a- a.txt e() \xc3\xbc");
    assert_int_equal(tree.bytes, 21);
    uint32_t node = 0;
    assert_false(object_tree_find(&tree, OBJECT_TREE_ROOT, "a.", &node));
    assert_true(object_tree_find(&tree, OBJECT_TREE_ROOT, "a-", &node));
    assert_string_equal(object_tree_key(&tree, node), "a-");
    assert_string_equal(object_tree_object(&tree, node).etag, "tag");
}

TEST(a_shard_counts_objects_in_the_order_of_their_keys)
{
    const char *const expected[] = {"", "a.txt", "a(b(c)) a.txt"};
    for (size_t count = 0; count < ARRAY_LEN(expected); count++) {
        SCOPED(object_tree_done) struct object_tree tree = {0};
        SCOPED(buf_done) struct buf shown = {0};
        struct error err;
        assert_ok(build(&tree, mixed, (size_t[]){2, 4}, count, &err));
        show(&tree, OBJECT_TREE_ROOT, &shown);
        assert_string_equal(buf_str(&shown), expected[count]);
    }
}

TEST(keys_without_a_place_are_refused)
{
    SCOPED(freep) char *long_name = xasprintf("%0256d", 0);
    const struct listed cases[][3] = {
        {{"a", 1}, {"a/b", 1}}, {{"a/", 0}, {"a", 1}}, {{"a", 0}, {"a", 0}},
        {{"../a", 1}},          {{long_name, 1}},      {{"a", INT64_MAX}},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(object_tree_done) struct object_tree tree = {0};
        struct error err;
        assert_false(build(&tree, cases[i], NULL, 0, &err));
        assert_int_equal(err.kind, ERROR_INVALID);
    }
}

enum { BLOCKS = 200, LEAD = 16 };

static void count_fetches(struct block_run run, void *arg)
{
    int(*fetches)[BLOCKS] = arg;
    assert_in_range(run.count, 1, READ_RUN_BLOCKS);
    for (uint32_t i = run.first; i < run.first + run.count; i++) {
        fetches[run.node][i]++;
    }
}

static const struct listed large[] = {{"1", BLOCKS *READ_BLOCK_BYTES},
                                      {"2", 0},
                                      {"3", 3 * READ_BLOCK_BYTES - 1},
                                      {"4", BLOCKS *READ_BLOCK_BYTES},
                                      {0}};

TEST(each_of_two_readers_in_order_is_led)
{
    SCOPED(object_tree_done) struct object_tree tree = {0};
    struct error err;
    assert_ok(build(&tree, large, NULL, 0, &err));
    struct read_ahead ahead = {&tree, .max_lead = LEAD};
    int fetches[5][BLOCKS] = {0};
    for (uint32_t block = 0; block < BLOCKS; block++) {
        assert_int_equal(fetches[1][block], block > 2);
        if (block + LEAD + READ_RUN_BLOCKS < BLOCKS) {
            assert_int_equal(fetches[1][block + LEAD + READ_RUN_BLOCKS], 0);
        }
        for (int piece = 0; piece < 8; piece++) {
            read_ahead_note(&ahead, (struct block_place){1, block}, count_fetches, fetches);
            read_ahead_note(&ahead, (struct block_place){4, 100 + block / 4}, count_fetches,
                            fetches);
        }
    }
    assert_int_equal(fetches[3][2], 1);
    assert_int_equal(fetches[4][0], 1);
    assert_int_equal(fetches[4][149 + LEAD], 1);
}

TEST(a_reader_that_jumps_is_not_led)
{
    SCOPED(object_tree_done) struct object_tree tree = {0};
    struct error err;
    assert_ok(build(&tree, large, NULL, 0, &err));
    struct read_ahead ahead = {&tree, .max_lead = LEAD};
    int fetches[5][BLOCKS] = {0};
    for (uint32_t i = 0; i < 80; i++) {
        read_ahead_note(&ahead, (struct block_place){1, i / 2 * 35 % BLOCKS + i % 2}, count_fetches,
                        fetches);
    }
    assert_memory_equal(fetches, ((int[5][BLOCKS]){0}), sizeof(fetches));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_become_files_and_folders),
        cmocka_unit_test(a_shard_counts_objects_in_the_order_of_their_keys),
        cmocka_unit_test(keys_without_a_place_are_refused),
        cmocka_unit_test(each_of_two_readers_in_order_is_led),
        cmocka_unit_test(a_reader_that_jumps_is_not_led),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
