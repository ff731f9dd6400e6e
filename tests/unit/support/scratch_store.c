#include "scratch_store.h"

#include "base/clock.h"
#include "base/path.h"

void scratch_store_init(struct scratch_store *scratch)
{
    struct error err;
    scratch->dir = scratch_new();
    scratch->root = path_join(scratch->dir, "store");
    assert_ok(store_open(scratch->root, &scratch->store, &err));
    progress_init(&scratch->progress, MINUTE_MS);
}

void scratch_store_done(struct scratch_store *scratch)
{
    store_free(scratch->store);
    free(scratch->root);
    scratch_free(&scratch->dir);
}

struct store_object scratch_store_put(struct scratch_store *scratch, const char *key,
                                      const char *text)
{
    struct error err;
    struct store_object object;
    assert_ok(store_write(scratch->store, key, text, strlen(text), NULL, &scratch->progress,
                          &object, &err));
    return object;
}
