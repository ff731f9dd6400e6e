#include "base/uri.h"

#include <ctype.h>
#include <string.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"

enum { BUCKET_MIN_BYTES = 3, BUCKET_MAX_BYTES = 255, KEY_MAX_BYTES = 1024 };

/* The rules for old buckets, which allow capitals and underscores. */
static bool bucket_valid(const char *name, size_t len)
{
    for (size_t i = 0; i < len; i++) {
        if (!isalnum((unsigned char)name[i]) && (i == 0 || !strchr(".-_", name[i]))) {
            return false;
        }
    }
    return len >= BUCKET_MIN_BYTES && len <= BUCKET_MAX_BYTES;
}

static bool parse_s3(const char *text, const char *rest, struct uri *ret_uri, struct error *err)
{
    size_t len = strcspn(rest, "/");
    const char *key = rest[len] ? rest + len + 1 : "";
    if (!bucket_valid(rest, len)) {
        return error_set(err, ERROR_INVALID,
                         "'%s' does not name a bucket (3 or more letters, digits, dots or "
                         "hyphens); write s3://BUCKET/PREFIX",
                         text);
    }
    if (strlen(key) > KEY_MAX_BYTES || !utf8_valid(key, strlen(key))) {
        return error_set(err, ERROR_INVALID, "the key in '%s' must be at most %d bytes of UTF-8",
                         text, KEY_MAX_BYTES);
    }
    *ret_uri = (struct uri){URI_S3, xstrndup(rest, len), xstrdup(key)};
    return true;
}

/* Another scheme, or a slip that would otherwise become a local folder: "s3:/bucket", a space or a
 * quote before "s3://", a path of Windows. */
static bool looks_like_uri(const char *text)
{
    size_t len = 0;
    while (isalnum((unsigned char)text[len]) || text[len] == '+') {
        len++;
    }
    return (len > 0 && (str_starts(text + len, ":/") || str_starts(text + len, ":\\"))) ||
           strncasecmp(text, "s3:", 3) == 0 || str_starts(text, "s3//") ||
           (*text != '/' && strstr(text, "://"));
}

bool uri_parse(const char *text, struct uri *ret_uri, struct error *err)
{
    const char *rest = str_after(text, "s3://");
    if (rest) {
        return parse_s3(text, rest, ret_uri, err);
    }
    const char *path = str_after(text, "file://") ?: text;
    if (!*path || looks_like_uri(path)) {
        return error_set(err, ERROR_INVALID,
                         "'%s' is not a URI that Spotter can use; write s3://BUCKET/PREFIX, "
                         "file:///PATH or a plain path",
                         text);
    }
    /* Earlier releases made a folder of that name, and what they stored in it stays in reach. */
    if (str_starts(path, "~/") && !fs_exists(path)) {
        return error_set(err, ERROR_INVALID,
                         "no shell has expanded the ~ in '%s'; write the whole path", text);
    }
    *ret_uri = (struct uri){.kind = URI_LOCAL, .path = path_absolute(path)};
    return true;
}

void uri_done(struct uri *uri)
{
    free(uri->bucket);
    free(uri->path);
    *uri = (struct uri){0};
}

char *uri_format(const struct uri *uri)
{
    if (uri->kind == URI_LOCAL) {
        return xasprintf("file://%s", uri->path);
    }
    return xasprintf("s3://%s%s%s", uri->bucket, *uri->path ? "/" : "", uri->path);
}

const char *uri_display(const char *text)
{
    return str_after(text, "file://") ?: text;
}
