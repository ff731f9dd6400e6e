#include "sys/procfs.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/random.h"
#include "base/units.h"

#define FILE_MAX_BYTES (16 * MIB)

static char *locate(pid_t pid, const char *file)
{
    return xasprintf("/proc/%d/%s", pid, file);
}

const char *procfs_read(pid_t pid, const char *file, struct buf *text)
{
    SCOPED(freep) char *path = locate(pid, file);
    struct error ignored;
    buf_consume(text, text->len);
    fs_read(path, FILE_MAX_BYTES, text, &ignored);
    return buf_str(text);
}

void procfs_read_list(pid_t pid, const char *file, struct strv *out)
{
    SCOPED(buf_done) struct buf text = {0};
    const char *items = procfs_read(pid, file, &text);
    for (size_t at = 0; at < text.len; at += strlen(items + at) + 1) {
        strv_add(out, items + at);
    }
}

void procfs_list(pid_t pid, const char *folder, struct strv *out)
{
    SCOPED(freep) char *path = locate(pid, folder);
    struct error ignored;
    fs_list(path, out, &ignored);
}

char *procfs_link(pid_t pid, const char *file)
{
    SCOPED(freep) char *path = locate(pid, file);
    return fs_readlink(AT_FDCWD, path);
}

int64_t procfs_number(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    return at ? strtoll(at + strlen(label), NULL, 10) : 0;
}

const char *procfs_stat_field(const char *text, int index)
{
    const char *at = strrchr(text, ')');
    for (int i = 0; at && i <= index; i++) {
        at = strchr(at + 1, ' ');
    }
    return at ? at + 1 : "";
}

pid_t procfs_own_id(pid_t id)
{
    SCOPED(buf_done) struct buf text = {0};
    const char *line = strstr(procfs_read(id, "status", &text), "\nNSpid:");
    const char *last = line ? memrchr(line, '\t', strcspn(line + 1, "\n") + 1) : NULL;
    return last ? (pid_t)strtol(last, NULL, 10) : id;
}

static char boot_id[PROCFS_BOOT_ID_BYTES + 1];

static void read_boot_id(void)
{
    SCOPED(buf_done) struct buf text = {0};
    SCOPED(freep) char *invented = random_hex(PROCFS_BOOT_ID_BYTES / 2);
    struct error ignored;
    bool is_known = fs_read("/proc/sys/kernel/random/boot_id", KIB, &text, &ignored) &&
                    text.len >= PROCFS_BOOT_ID_BYTES;
    memcpy(boot_id, is_known ? text.data : invented, PROCFS_BOOT_ID_BYTES);
}

const char *procfs_boot_id(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_boot_id);
    return boot_id;
}
