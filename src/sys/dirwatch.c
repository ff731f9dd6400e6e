#include "sys/dirwatch.h"

#include <errno.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/map.h"
#include "base/mem.h"

/* A writer that is faster than we are must not keep us reading. */
enum { READ_BYTES = 64 * 1024, MAX_READS = 64 };

struct dirwatch {
    int fd;
    struct map tags; /* by watch descriptor */
};

struct watch_key {
    char text[12];
};

static struct watch_key key_of(int descriptor)
{
    struct watch_key key;
    snprintf(key.text, sizeof(key.text), "%d", descriptor);
    return key;
}

struct dirwatch *dirwatch_new(void)
{
    int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (fd < 0) {
        return NULL;
    }
    struct dirwatch *watch = xcalloc(1, sizeof(*watch));
    watch->fd = fd;
    return watch;
}

void dirwatch_free(struct dirwatch *watch)
{
    if (watch) {
        close(watch->fd);
        map_done_with(&watch->tags, free);
        free(watch);
    }
}

int dirwatch_fd(const struct dirwatch *watch)
{
    return watch->fd;
}

bool dirwatch_add(struct dirwatch *watch, const char *path, const char *tag)
{
    int descriptor = inotify_add_watch(watch->fd, path,
                                       IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_ATTRIB |
                                           IN_CLOSE_WRITE | IN_ONLYDIR | IN_EXCL_UNLINK);
    if (descriptor < 0) {
        return errno == ENOENT || errno == ENOTDIR;
    }
    free(map_put(&watch->tags, key_of(descriptor).text, xstrdup(tag)));
    return true;
}

static enum dirwatch_event event_of(uint32_t mask)
{
    if (mask & IN_CREATE) {
        return DIRWATCH_CREATED;
    }
    if (mask & IN_MOVED_TO) {
        return DIRWATCH_MOVED_IN;
    }
    if (mask & IN_MODIFY) {
        return DIRWATCH_WRITTEN;
    }
    return mask & IN_CLOSE_WRITE ? DIRWATCH_CLOSED : DIRWATCH_TOUCHED;
}

bool dirwatch_read(struct dirwatch *watch, dirwatch_callback *callback, void *arg)
{
    _Alignas(struct inotify_event) char events[READ_BYTES];
    bool complete = true;
    for (int reads = 0; reads < MAX_READS; reads++) {
        ssize_t len = read(watch->fd, events, sizeof(events));
        for (ssize_t at = 0; at < len;) {
            const struct inotify_event *event = (const void *)(events + at);
            at += (ssize_t)(sizeof(*event) + event->len);
            struct watch_key key = key_of(event->wd);
            const char *tag = map_get(&watch->tags, key.text);
            if (event->mask & IN_Q_OVERFLOW) {
                complete = false;
            } else if (event->mask & IN_IGNORED) {
                free(map_remove(&watch->tags, key.text));
            } else if (tag && event->len > 0) {
                callback(tag, event->name, event_of(event->mask), arg);
            }
        }
        if (len < READ_BYTES / 2) {
            return complete;
        }
    }
    return false;
}

bool dirwatch_is_remote(int fd)
{
    static const uint32_t remote[] = {
        0x00006969, /* NFS */
        0x0bd00bd0, /* Lustre */
        0x47504653, /* GPFS */
        0x19830326, /* BeeGFS */
        0x00c36400, /* Ceph */
        0x01021997, /* 9p */
        0x65735546, /* FUSE, virtiofs */
        0xff534d42, /* CIFS */
        0xfe534d42, /* SMB2 */
    };
    struct statfs system;
    if (fstatfs(fd, &system) < 0) {
        return false;
    }
    for (size_t i = 0; i < ARRAY_LEN(remote); i++) {
        if ((uint32_t)system.f_type == remote[i]) {
            return true;
        }
    }
    return false;
}
