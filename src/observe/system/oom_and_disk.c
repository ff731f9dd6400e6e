#include "observe/system/oom_and_disk.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"

#define SHARED_MEMORY "/dev/shm"
#define CGROUPS "/sys/fs/cgroup"

/* A volume that was full longer ago than this has nothing to do with the end. */
enum { RECENT_MS = 60 * SECOND_MS, MEMORY_EVERY_MS = SECOND_MS };

struct volume {
    char *path;
    char *name;
    dev_t device;
    int64_t size_bytes;
    int64_t peak_bytes;
    /* As it was when last seen full. */
    const char *lacks; /* NULL if it never was */
    int64_t used;
    int64_t size;
    int64_t full_at_ms;
};

/* The files of one version of the memory controller. */
struct controller {
    const char *root;
    const char *events;
    const char *limit;
    const char *peak;
};

static const struct controller version_1 = {CGROUPS "/memory", "memory.oom_control",
                                            "memory.limit_in_bytes", "memory.max_usage_in_bytes"};
static const struct controller version_2 = {CGROUPS, "memory.events", "memory.max", "memory.peak"};

struct oom_and_disk {
    VEC(struct volume) volumes;
    char *system;
    const struct controller *controller;
    char *cgroup;
    int64_t kills_before; /* -1 while there is no counter */
    int64_t machine_kills;
    int64_t kills;
    int64_t killed_at_ms;
    int64_t counted_at_ms;
};

/* The number that follows `key` in a file of the kernel's, or -1. */
static int64_t read_number(const char *dir, const char *name, const char *key)
{
    SCOPED(freep) char *path = path_join(dir, name);
    SCOPED(buf_done) struct buf text = {0};
    struct error ignored;
    const char *at = fs_read(path, 64 * KIB, &text, &ignored) ? strstr(buf_str(&text), key) : NULL;
    if (!at) {
        return -1;
    }
    char *end;
    int64_t number = strtoll(at + strlen(key), &end, 10);
    return end == at + strlen(key) ? -1 : number;
}

static int64_t count_kills(const struct oom_and_disk *evidence)
{
    return read_number(evidence->cgroup, evidence->controller->events, "oom_kill ");
}

static int64_t count_machine_kills(const struct oom_and_disk *evidence)
{
    SCOPED(freep) char *proc = xasprintf("%s/proc", evidence->system);
    return read_number(proc, "vmstat", "\noom_kill ");
}

/* Moves to the parent, unless this is the top. */
static bool go_up(char *cgroup, const struct oom_and_disk *evidence)
{
    char *slash = strrchr(cgroup, '/');
    if (!slash || strlen(cgroup) <= strlen(evidence->system) + strlen(evidence->controller->root)) {
        return false;
    }
    *slash = '\0';
    return true;
}

static void find_cgroup(struct oom_and_disk *evidence, pid_t pid)
{
    SCOPED(freep) char *path = xasprintf("%s/proc/%d/cgroup", evidence->system, pid);
    SCOPED(buf_done) struct buf text = {0};
    struct error ignored;
    buf_add_char(&text, '\n');
    fs_read(pid ? path : "/proc/self/cgroup", 64 * KIB, &text, &ignored);
    const char *old = strstr(buf_str(&text), ":memory:");
    const char *name = strchr(old ?: strstr(buf_str(&text), "\n0::") ?: "", '/') ?: "";
    evidence->controller = old ? &version_1 : &version_2;
    evidence->cgroup = xasprintf("%s%s%.*s", evidence->system, evidence->controller->root,
                                 (int)strcspn(name, "\n"), name);
    /* A container sees its own cgroup at the top, and version 2 may count only in a parent. */
    do {
        evidence->kills_before = count_kills(evidence);
    } while (evidence->kills_before < 0 && go_up(evidence->cgroup, evidence));
}

struct oom_and_disk *oom_and_disk_new(const char *const *folders, pid_t pid, const char *system)
{
    struct oom_and_disk *evidence = xcalloc(1, sizeof(*evidence));
    for (const char *const *folder = folders; folder[0]; folder += 2) {
        VEC_PUSH(&evidence->volumes,
                 (struct volume){.path = xstrdup(folder[0]), .name = xstrdup(folder[1])});
    }
    evidence->system = xstrdup(system);
    evidence->machine_kills = count_machine_kills(evidence);
    find_cgroup(evidence, pid);
    return evidence;
}

void oom_and_disk_free(struct oom_and_disk *evidence)
{
    if (evidence) {
        VEC_EACH(volume, &evidence->volumes) {
            free(volume->path);
            free(volume->name);
        }
        free(evidence->volumes.items);
        free(evidence->cgroup);
        free(evidence->system);
        free(evidence);
    }
}

/* File systems refuse writes a little before the last block is gone. */
static void measure(struct volume *volume, int64_t now_ms)
{
    struct statvfs fs;
    if (statvfs(volume->path, &fs) != 0 || fs.f_blocks == 0 || (fs.f_flag & ST_RDONLY)) {
        return;
    }
    int64_t block = (int64_t)fs.f_frsize;
    int64_t used_bytes = (int64_t)(fs.f_blocks - fs.f_bfree) * block;
    volume->size_bytes = (int64_t)fs.f_blocks * block;
    volume->peak_bytes = MAX(volume->peak_bytes, used_bytes);
    if ((int64_t)fs.f_bavail * block <= MIN(volume->size_bytes / 100, 4 * MIB)) {
        volume->lacks = "bytes";
        volume->used = used_bytes;
        volume->size = volume->size_bytes;
        volume->full_at_ms = now_ms;
    } else if (fs.f_files > 0 && fs.f_favail == 0) {
        volume->lacks = "inodes";
        volume->used = (int64_t)(fs.f_files - fs.f_ffree);
        volume->size = (int64_t)fs.f_files;
        volume->full_at_ms = now_ms;
    }
}

/* A container's cgroup goes when the container does, within a moment of a kill. The machine's
 * counter then answers for the time since the last sample. */
static void sample_memory(struct oom_and_disk *evidence, int64_t now_ms)
{
    if (evidence->kills_before < 0) {
        return;
    }
    int64_t machine_before = TAKE_AND_SET(evidence->machine_kills, count_machine_kills(evidence));
    int64_t count = count_kills(evidence);
    int64_t kills = count - evidence->kills_before;
    if (count < 0) {
        kills =
            evidence->kills + (machine_before < 0 ? 0 : evidence->machine_kills - machine_before);
        evidence->kills_before = -1;
    }
    if (kills > evidence->kills) {
        evidence->kills = kills;
        evidence->killed_at_ms = now_ms;
    }
    evidence->counted_at_ms = now_ms;
}

void oom_and_disk_sample(struct oom_and_disk *evidence, int64_t now_ms)
{
    VEC_EACH(volume, &evidence->volumes) {
        measure(volume, now_ms);
    }
    if (now_ms - evidence->counted_at_ms >= MEMORY_EVERY_MS) {
        sample_memory(evidence, now_ms);
    }
}

/* The limit that binds may be a parent's. Version 1 writes "none" as a huge number. */
static json_t *memory_finding(const struct oom_and_disk *evidence, int64_t now_ms)
{
    json_t *finding = json_object();
    json_set_int(finding, "Kills", evidence->kills);
    json_set_int(finding, "MsAgo", now_ms - evidence->killed_at_ms);
    SCOPED(freep) char *cgroup = xstrdup(evidence->cgroup);
    int64_t lowest = INT64_MAX / 2;
    int64_t peak = read_number(cgroup, evidence->controller->peak, "");
    do {
        int64_t limit = read_number(cgroup, evidence->controller->limit, "");
        if (limit >= 0 && limit < lowest) {
            lowest = limit;
            peak = read_number(cgroup, evidence->controller->peak, "");
            json_set_int(finding, "LimitBytes", limit);
        }
    } while (go_up(cgroup, evidence));
    if (peak > 0) {
        json_set_int(finding, "PeakBytes", peak);
    }
    return finding;
}

static json_t *volume_finding(const struct volume *volume, int64_t now_ms)
{
    return json_pack("{so sb ss sI sI sI}", "Path", json_text(volume->name), "Shared",
                     str_eq(volume->name, SHARED_MEMORY), "Lacks", volume->lacks, "Used",
                     (json_int_t)volume->used, "Size", (json_int_t)volume->size, "MsAgo",
                     (json_int_t)(now_ms - volume->full_at_ms));
}

static bool is_first_name(const struct oom_and_disk *evidence, struct volume *volume)
{
    struct stat info;
    volume->device = stat(volume->path, &info) == 0 ? info.st_dev : 0;
    for (const struct volume *earlier = evidence->volumes.items; earlier < volume; earlier++) {
        if (volume->device && earlier->device == volume->device) {
            return str_eq(volume->name, SHARED_MEMORY);
        }
    }
    return true;
}

json_t *oom_and_disk_findings(struct oom_and_disk *evidence, int64_t now_ms)
{
    json_t *findings = json_object();
    json_t *full = json_array();
    VEC_EACH(volume, &evidence->volumes) {
        measure(volume, now_ms);
        if (volume->lacks && now_ms - volume->full_at_ms <= RECENT_MS &&
            is_first_name(evidence, volume)) {
            json_array_append_new(full, volume_finding(volume, now_ms));
        }
        if (str_eq(volume->name, SHARED_MEMORY) && volume->size_bytes > 0) {
            json_t *shared = json_ensure_object(findings, "SharedMemory");
            json_set_int(shared, "SizeBytes", volume->size_bytes);
            json_set_int(shared, "PeakBytes", volume->peak_bytes);
        }
    }
    json_object_set_new(findings, "Volumes", full);
    sample_memory(evidence, now_ms);
    if (evidence->kills > 0) {
        json_object_set_new(findings, "Memory", memory_finding(evidence, now_ms));
    }
    return findings;
}
