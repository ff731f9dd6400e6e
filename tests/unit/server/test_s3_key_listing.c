#include "base/str.h"
#include "scratch_store.h"
#include "server/s3/s3_key_listing.h"

/* S3's definition, over all keys in order. */
static char *expected_listing(const struct strv *keys, const struct s3_key_listing_query *query)
{
    SCOPED(strv_done) struct strv listed = {0};
    VEC_EACH(key, keys) {
        const char *rest = str_after(*key, query->prefix);
        const char *cut = rest && *query->delimiter ? strstr(rest, query->delimiter) : NULL;
        SCOPED(freep)
        char *item = xstrndup(*key, cut ? (size_t)(cut - *key) + strlen(query->delimiter) : 9999);
        if (rest && strcmp(item, query->after) > 0 &&
            (listed.len == 0 || !str_eq(listed.items[listed.len - 1], item))) {
            strv_add(&listed, item);
        }
    }
    return strv_join(&listed, " ");
}

static char *paged_listing(const struct store *store, struct s3_key_listing_query query)
{
    SCOPED(strv_done) struct strv listed = {0};
    for (bool more = true; more;) {
        SCOPED(s3_key_listing_done) struct s3_key_listing page = {0};
        struct error err;
        assert_ok(s3_key_listing_list(store, &query, &page, &err));
        assert_true(page.truncated ? page.entries.len == query.limit
                                   : page.entries.len <= query.limit);
        VEC_EACH(entry, &page.entries) {
            strv_add(&listed, entry->key);
            query.after = listed.items[listed.len - 1];
        }
        more = page.truncated;
    }
    return strv_join(&listed, " ");
}

static void assert_listing(const struct store *store, const struct strv *keys,
                           struct s3_key_listing_query query)
{
    SCOPED(freep) char *expected = expected_listing(keys, &query);
    assert_owned_equal(paged_listing(store, query), expected);
}

/* Of letters on both sides of the slash in byte order. */
static char *random_text(uint64_t *seed, size_t longest)
{
    SCOPED(buf_done) struct buf text = {0};
    for (size_t len = random_next(seed) % (longest + 1); len > 0; len--) {
        buf_add_char(&text, "-/0a"[random_next(seed) % 4]);
    }
    return buf_take(&text);
}

TEST(pages_add_up_to_what_s3_would_list)
{
    SCRATCH_STORE(scratch);
    SCOPED(strv_done) struct strv keys = {0};
    uint64_t seed = 1;
    while (keys.len < 80) {
        SCOPED(freep) char *stem = random_text(&seed, 5);
        SCOPED(freep) char *key = xasprintf("%s.", stem);
        if (store_key_valid(scratch.store, key, &err) && !strv_has(&keys, key)) {
            scratch_write(scratch.root, key, "");
            strv_add(&keys, key);
        }
    }
    assert_shell(scratch.root,
                 "mkdir -p a/empty && ln -s .. a/empty/link && touch \"$(printf '\\377')\"");
    strv_add(&keys, "a/empty/");
    strv_sort(&keys);
    for (int round = 0; round < 500; round++) {
        SCOPED(freep) char *prefix = random_text(&seed, 2);
        SCOPED(freep) char *delimiter = random_text(&seed, 2);
        SCOPED(freep) char *after = random_text(&seed, 3);
        size_t limit = 1 + random_next(&seed) % 20;
        assert_listing(scratch.store, &keys,
                       (struct s3_key_listing_query){prefix, delimiter, after, limit});
    }
}

TEST(a_folder_may_be_larger_than_a_batch)
{
    SCRATCH_STORE(scratch);
    SCOPED(strv_done) struct strv keys = {0};
    for (int i = 0; i < 2500; i++) {
        strv_addf(&keys, "%d-%04d", i / 1200, i);
        scratch_write(scratch.root, keys.items[i], "");
    }
    assert_listing(scratch.store, &keys, (struct s3_key_listing_query){"", "", "", 1000});
    assert_listing(scratch.store, &keys, (struct s3_key_listing_query){"", "-", "", 1000});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_add_up_to_what_s3_would_list),
        cmocka_unit_test(a_folder_may_be_larger_than_a_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
