/* scratch_store: a folder store for one test. */
#pragma once

#include "bytes.h"
#include "store/store.h"

struct scratch_store {
    char *dir;  /* a scratch folder */
    char *root; /* dir/store, which does not exist at first */
    struct store *store;
    struct progress progress;
};

/* Declares `name`, and the `err` that assert_ok wants. */
#define SCRATCH_STORE(name)                                                                        \
    __attribute__((unused)) struct error err;                                                      \
    SCOPED(scratch_store_done) struct scratch_store(name);                                         \
    scratch_store_init(&(name))

void scratch_store_init(struct scratch_store *scratch);
void scratch_store_done(struct scratch_store *scratch);

struct store_object scratch_store_put(struct scratch_store *scratch, const char *key,
                                      const char *text);
