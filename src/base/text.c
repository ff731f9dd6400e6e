#include "base/text.h"

#include <string.h>

#include "base/fs.h"
#include "base/str.h"

static bool starts(const char *text, size_t len, const char *prefix)
{
    return len >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

bool text_check(const char *text, size_t len, struct error *err)
{
    if (starts(text, len, "\xff\xfe") || starts(text, len, "\xfe\xff")) {
        return error_set(err, ERROR_INVALID, "the text is UTF-16; save it as UTF-8");
    }
    return !memchr(text, '\0', len) ||
           error_set(err, ERROR_INVALID,
                     "the text has NUL bytes, as UTF-16 and binary files do; save it as UTF-8");
}

bool text_read(const char *path, size_t limit, struct buf *out, struct error *err)
{
    if (!fs_read(path, limit, out, err)) {
        return false;
    }
    if (!text_check(buf_str(out), out->len, err)) {
        return error_wrap(err, "%s", path);
    }
    buf_consume(out, (size_t)(str_skip_bom(buf_str(out)) - buf_str(out)));
    return true;
}
