/* md5_lanes: computes the MD5s of several messages of one length side by side, one in each lane of
 * a vector. One MD5 cannot be split up, and is slower than a fast link. But the ETag of an object
 * that was uploaded in parts is made from one for each part. Pure. */
#pragma once

#include "aws/digest.h"

enum { MD5_LANES = 16, MD5_BLOCK_BYTES = 64 };

struct md5_lanes {
    uint32_t state[4][MD5_LANES];
    uint64_t len;
};

void md5_lanes_init(struct md5_lanes *lanes);

/* Adds `len` bytes to each message, from `data + lane * stride`. Only whole blocks may be added. */
void md5_lanes_add(struct md5_lanes *lanes, const char *data, size_t stride, size_t len);

/* Adds the last bytes, of any length, and gives each message's value. */
void md5_lanes_finish(struct md5_lanes *lanes, const char *data, size_t stride, size_t len,
                      struct digest_value ret_values[MD5_LANES]);
