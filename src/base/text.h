/* text: reads files that people write by hand and save with any editor. They are UTF-8, with or
 * without a byte order mark. Nothing is guessed or converted; what is wrong is named. */
#pragma once

#include <stddef.h>

#include "base/buf.h"
#include "base/error.h"

/* Refuses UTF-16 and anything else with a NUL, at which a C string would silently end. */
bool text_check(const char *text, size_t len, struct error *err);

/* Fills the empty `out` with the checked file, less its byte order mark. */
bool text_read(const char *path, size_t limit, struct buf *out, struct error *err);
