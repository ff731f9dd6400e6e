#include "mirror/remote/download.h"

#include <errno.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/utf8.h"
#include "formats/crc.h"
#include "store/transfer.h"

struct download {
    int fd;
    int64_t limit;
    int64_t size;
    uint32_t crc32c;
};

static bool take_bytes(void *arg, const void *data, size_t len, int64_t offset, struct error *err)
{
    struct download *download = arg;
    download->size = offset + (int64_t)len;
    if (download->size > download->limit) {
        return error_set(err, ERROR_CORRUPT, "it is larger than the file that was committed");
    }
    download->crc32c = crc32c_add(download->crc32c, data, len);
    return fd_pwrite_all(download->fd, data, len, offset, err);
}

static bool fetch_object(struct store *store, const char *key, struct entry *entry, int fd,
                         struct progress *progress, struct error *err)
{
    struct download download = {.fd = fd, .limit = entry->size};
    if (transfer_class_of(entry->size) == TRANSFER_LARGE) {
        struct store_object object;
        if (!store_head(store, key, progress, &object, err)) {
            return false;
        }
        if (entry->has_crc && object.crc_kind == CRC_NONE) {
            object.crc_kind = CRC_32C;
            object.crc = entry->crc32c;
        }
        if (object.size == entry->size &&
            !transfer_fetch(store, key, &object, fd, progress, &download.crc32c, err)) {
            return false;
        }
        download.size = object.size;
    } else if (!store_get(store, key, NULL, &(struct store_sink){take_bytes, &download}, progress,
                          NULL, err)) {
        return false;
    }
    if (download.size != entry->size || (entry->has_crc && download.crc32c != entry->crc32c)) {
        SCOPED(freep) char *location = store_locate(store, key);
        SCOPED(freep) char *printable = utf8_printable(location);
        return error_set(err, ERROR_CORRUPT,
                         "%s is damaged or was changed: its %s is not the one that was committed",
                         printable, download.size != entry->size ? "size" : "checksum");
    }
    entry->crc32c = download.crc32c;
    entry->has_crc = true;
    return true;
}

static bool fetch_either(struct store *store, const char *path, struct entry *entry, int fd,
                         struct progress *progress, struct error *err)
{
    if (entry->side) {
        SCOPED(freep) char *key = xasprintf(COMMIT_LOG_SIDE "%s", entry->side);
        if (fetch_object(store, key, entry, fd, progress, err)) {
            return true;
        }
        if (err->kind != ERROR_NOT_FOUND) {
            return false;
        }
    }
    return fetch_object(store, path, entry, fd, progress, err);
}

bool download_file(struct store *store, const char *path, struct entry *entry, int fd,
                   struct progress *progress, struct error *err)
{
    if (fetch_either(store, path, entry, fd, progress, err)) {
        return true;
    }
    /* The damage may have been done on the way. */
    struct error first = *err;
    if (err->kind != ERROR_CORRUPT || !fetch_either(store, path, entry, fd, progress, err)) {
        return false;
    }
    log_warning("%s; a second download was good", first.text);
    return true;
}
