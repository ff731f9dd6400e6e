/* tensors: counts the NaNs and infinities in a checkpoint file while its bytes pass by.
 *
 * Formats are known by content: safetensors, the zip of torch.save, a run of those as in a .distcp
 * file, .npy and .npz. A complex number counts as two values. A PyTorch storage is counted whole
 * and once, however many tensors view it.
 *
 * What lies beyond these limits in one file is not counted:
 * - 250,000 tensors, and 2,000,000 members of zip archives;
 * - a header of 100 MB for safetensors, and of 1 MiB for .npy, or 4 KiB if it is deflated;
 * - 64 MiB of pickle, to which a long string adds only 16 KiB;
 * - 4 GiB of inflated data. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/macro.h"
#include "formats/floats.h"

struct tensor_counts {
    int64_t values; /* finite or not */
    int64_t nans;
    int64_t infinities;
};

/* Says where a file's floating-point data lies. It never changes, so threads may share it. */
struct tensor_map;

/* Maps the file that is the `size` bytes of `fd` from `offset` on, with pread only. NULL if it has
 * no floating-point tensors that we can find. A file of no known format costs one read, of at most
 * 16 KiB. */
struct tensor_map *tensor_map_read(int fd, int64_t offset, int64_t size);
void tensor_map_free(struct tensor_map *map);
DEFINE_FREEP(struct tensor_map, tensor_map_free)

/* Holds one reader's position. It is all zeros at the start. */
struct tensor_counter {
    struct tensor_counts counts;

    uint8_t carry[FLOAT_MAX_BYTES]; /* the start of the value in which the last piece ended */
    size_t carry_len;
};

/* Takes the bytes at `offset` of the file. One counter gets consecutive pieces of any sizes, and
 * may start anywhere; a value that begins before its first piece or ends after its last is left
 * out. With a NULL map, here and below, nothing is counted. */
void tensor_counter_add(struct tensor_counter *counter, const struct tensor_map *map,
                        const void *data, size_t len, int64_t offset);

/* Adds what cannot be counted in passing: the deflated members of an .npz, which it reads and
 * inflates in a fixed amount of memory. `offset` is where the file starts in `fd`. */
void tensor_map_count_packed(const struct tensor_map *map, int fd, int64_t offset,
                             struct tensor_counts *counts);
