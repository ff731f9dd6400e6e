#include "mirror/remote/download.h"

#include <errno.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/utf8.h"
#include "formats/crc.h"
#include "mirror/remote/records.h"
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

static bool fetch_object(struct store *store, const char *key, const struct entry *entry, int fd,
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
    return true;
}

static bool fetch_copy(struct store *store, const char *path, const struct entry *entry,
                       bool is_aside, int fd, struct progress *progress, struct error *err)
{
    SCOPED(freep) char *key = is_aside ? records_side_key(entry->side) : xstrdup(path);
    return (store_key_valid(store, key, err) ||
            error_set(err, ERROR_NOT_FOUND, "its side copy is missing")) &&
           fetch_object(store, key, entry, fd, progress, err);
}

static bool may_be_elsewhere(const struct error *err)
{
    return err->kind == ERROR_NOT_FOUND || err->kind == ERROR_CORRUPT ||
           err->kind == ERROR_CONFLICT;
}

bool download_file(struct store *store, const char *path, const struct entry *entry, bool is_aside,
                   int fd, struct progress *progress, struct error *err)
{
    if (fetch_copy(store, path, entry, is_aside, fd, progress, err)) {
        return true;
    }
    /* A live writer may have moved it, or the damage may have been done on the way. */
    struct error first = *err;
    if (may_be_elsewhere(err) && fetch_copy(store, path, entry, !is_aside, fd, progress, err)) {
        return true;
    }
    if (!may_be_elsewhere(err) || !fetch_copy(store, path, entry, is_aside, fd, progress, err)) {
        return false;
    }
    if (first.kind == ERROR_CORRUPT) {
        log_warning("%s; a second download was good", first.text);
    }
    return true;
}
