/* tfevents: the framing of TensorBoard's event files. */
#pragma once

#include <stdint.h>

/* The end of the last whole record within the first `size` bytes of `fd`; `from` if there is none
 * after it. `from` is 0 or an earlier result. Reads with pread only.
 *
 * A record is whole if its length has the right checksum and that many bytes follow. The checksum
 * of its data is not looked at, because SageMaker's debugger writes a constant there. */
int64_t tfevents_valid_prefix(int fd, int64_t from, int64_t size);
