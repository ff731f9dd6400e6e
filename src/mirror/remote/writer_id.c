#include "mirror/remote/writer_id.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/random.h"
#include "base/str.h"
#include "base/utf8.h"
#include "sys/proctree.h"

struct writer_id writer_id_new(void)
{
    struct writer_id self = {.pid = getpid(), .started = proctree_start_time(getpid())};
    snprintf(self.id, sizeof(self.id), "%016" PRIx64, random_number());
    gethostname(self.host, sizeof(self.host) - 1);

    SCOPED(buf_done) struct buf boot = {0};
    struct error ignored;
    struct stat space;
    if (fs_read("/proc/sys/kernel/random/boot_id", 64, &boot, &ignored) &&
        stat("/proc/self/ns/pid", &space) == 0) {
        snprintf(self.pid_space, sizeof(self.pid_space), "%.36s/%ju", buf_str(&boot),
                 (uintmax_t)space.st_ino);
    }
    return self;
}

bool writer_id_refuse(const struct store *store, const struct writer_id *other, const char *deed,
                      struct error *err)
{
    SCOPED(freep) char *location = store_locate(store, "");
    SCOPED(freep) char *host = utf8_printable(other->host);
    SCOPED(freep)
    char *who = other->id[0] ? xasprintf(" (pid %" PRId64 " on %s)", other->pid, host) : NULL;
    return error_set(err, ERROR_CONFLICT,
                     "another writer%s %s %s; stop it, or give this one a prefix of its own",
                     who ?: "", deed, location);
}

enum writer_life writer_id_judge(const struct writer_id *writer)
{
    struct writer_id self = writer_id_new();
    bool is_near = self.pid_space[0] && str_eq(writer->pid_space, self.pid_space) &&
                   writer->pid == (pid_t)writer->pid;
    int64_t started = is_near ? proctree_start_time((pid_t)writer->pid) : -1;
    if (started < 0) {
        return WRITER_UNKNOWN;
    }
    return started != writer->started || writer->pid == self.pid ? WRITER_DEAD : WRITER_ALIVE;
}

void writer_id_format(const struct writer_id *writer, json_t *object)
{
    if (!writer->id[0]) {
        return;
    }
    json_t *json = json_ensure_object(object, "writer");
    json_set_str(json, "id", writer->id);
    json_set_str(json, "host", writer->host);
    json_set_str(json, "pid_space", writer->pid_space);
    json_set_int(json, "pid", writer->pid);
    json_set_int(json, "started", writer->started);
}

void writer_id_parse(struct writer_id *writer, const json_t *object)
{
    object = json_object_get(object, "writer");
    snprintf(writer->id, sizeof(writer->id), "%s", json_get_str(object, "id") ?: "");
    snprintf(writer->host, sizeof(writer->host), "%s", json_get_str(object, "host") ?: "");
    snprintf(writer->pid_space, sizeof(writer->pid_space), "%s",
             json_get_str(object, "pid_space") ?: "");
    writer->pid = json_get_int(object, "pid", 0);
    writer->started = json_get_int(object, "started", 0);
}
