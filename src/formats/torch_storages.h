/* torch_storages: learns from the data.pkl of a torch.save archive which of its members "data/KEY"
 * hold floating-point numbers, and of what kind. Nothing is executed. */
#pragma once

#include "base/vec.h"
#include "formats/cursor.h"
#include "formats/floats.h"

struct torch_storage {
    uint64_t key;
    enum float_kind kind;
};

/* All zeros is an empty list. */
struct torch_storages {
    VEC(struct torch_storage) by_key;
};

void torch_storages_done(struct torch_storages *storages);

/* Adds the storages that the pickle names before it ends, stops making sense or reaches a limit:
 * that of pickle_next on `work`, or about a million tensors or values on the stack. */
void torch_storages_read(struct torch_storages *storages, struct cursor *pickle, int64_t *work);

/* FLOAT_NONE for a storage of integers or bytes, and for one that the pickle does not name. */
enum float_kind torch_storages_kind(const struct torch_storages *storages, uint64_t key);
