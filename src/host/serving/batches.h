/* batches: cuts the files of a transform's input into records, and gathers those into requests. It
 * holds one batch and one record at a time. */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

enum batches_split { SPLIT_NONE, SPLIT_LINE, SPLIT_RECORDIO, SPLIT_TFRECORD };

struct batches_options {
    enum batches_split split;
    bool is_gzip;
    bool is_single; /* one record in each batch */
    size_t max_bytes;
};

struct batch_record {
    uint32_t end;    /* in the batch's data */
    uint32_t number; /* of its line, or its place in the file, less the batch's `base` */
};

/* Each line ends in LF. Blank lines and a byte order mark are left out. */
struct batch {
    const char *file; /* relative to the folder; NULL after the last batch */
    bool ends_file;   /* such a batch may have no records */
    int64_t base;
    struct buf data;
    VEC(struct batch_record) records;
};

void batch_done(struct batch *batch);
size_t batch_record_start(const struct batch *batch, size_t index);

struct batches;

bool batches_open(const char *dir, const struct batches_options *options,
                  struct batches **ret_batches, struct error *err);
void batches_free(struct batches *batches);
DEFINE_FREEP(struct batches, batches_free)

/* Refills `batch`, which starts as all zeros. Errors name the file and the record. */
bool batches_next(struct batches *batches, struct batch *batch, struct error *err);

/* Puts the file, and the lines or records from index `first` to before `end`, in front. */
bool batches_blame(const struct batches *batches, const struct batch *batch, size_t first,
                   size_t end, struct error *err);
