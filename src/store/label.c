#include "store/label.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/str.h"

#define ATTRIBUTE "user.spotter"

enum { VERSION = 1, ATTRIBUTE_MAX_BYTES = 4096 };

bool label_write(int fd, const char *etag, const char *text, struct error *err)
{
    static atomic_bool warned;
    SCOPED(freep) char *value = xasprintf("%d %s\n%s", VERSION, etag, text);
    if (fsetxattr(fd, ATTRIBUTE, value, strlen(value), 0) == 0) {
        return true;
    }
    if (errno != ENOTSUP) {
        return error_errno(err, errno, "store its metadata");
    }
    if (!atomic_exchange(&warned, true)) {
        log_warning("a bucket's file system has no extended attributes, so its objects keep their "
                    "bytes but no metadata, content type or checksum");
    }
    return true;
}

bool label_read(int fd, const char *etag, char **ret_text, struct error *err)
{
    char value[ATTRIBUTE_MAX_BYTES + 1];
    ssize_t len = fgetxattr(fd, ATTRIBUTE, value, ATTRIBUTE_MAX_BYTES);
    if (len < 0 && errno != ENODATA && errno != ENOTSUP) {
        return error_errno(err, errno, "read its attribute " ATTRIBUTE);
    }
    value[MAX(len, 0)] = '\0';
    char *rest = value;
    const char *number = strsep(&rest, " ");
    const char *described = strsep(&rest, "\n");
    int64_t version = 0;
    if (str_to_int(number, 0, INT64_MAX, &version) && version > VERSION) {
        return error_set(err, ERROR_INVALID,
                         "its metadata is from a newer Spotter; upgrade this one");
    }
    *ret_text = version == VERSION && str_eq(described, etag) ? xstrdup(rest) : NULL;
    return true;
}
