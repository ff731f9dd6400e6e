#include "audit.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/utf8.h"
#include "fake_clock.h"
#include "formats/crc.h"
#include "mirror/commit/tidy.h"
#include "mirror/remote/history.h"
#include "mirror/remote/prefix.h"
#include "unit.h"

static bool describe_entry(struct tree_entry *entry, void *out, struct error *err)
{
    SCOPED(freep) char *target = fs_readlink(entry->dir, entry->name);
    buf_printf(out, "%s %o %s", entry->path, entry->st.st_mode, target ?: "");
    if (S_ISREG(entry->st.st_mode)) {
        char bytes[256]; /* a large file has only zeros after these */
        size_t len = MIN((size_t)entry->st.st_size, sizeof(bytes));
        SCOPED(fd_close) int fd = openat(entry->dir, entry->name, O_RDONLY | O_CLOEXEC);
        if (!fd_pread_all(fd, bytes, len, 0, err)) {
            return false;
        }
        buf_printf(out, "%ld.%ld %zu %08x", entry->st.st_mtim.tv_sec, entry->st.st_mtim.tv_nsec,
                   (size_t)entry->st.st_size, crc32c_add(0, bytes, len));
    }
    buf_add_char(out, '\n');
    return true;
}

char *audit_describe(const char *dir)
{
    struct buf out = {0};
    struct error err;
    assert_ok(tree_walk(dir, describe_entry, NULL, &out, &err));
    return buf_take(&out);
}

char *audit_restore(struct bucket *bucket, int64_t save)
{
    SCOPED(scratch_free) char *home = scratch_new();
    SCOPED(freep) char *dir = path_join(home, "restored");
    SCOPED(party_done) struct party reader;
    struct error err;
    int64_t versions = bucket->versions;
    party_init(&reader, bucket, dir, (struct mirror_job){0}, (struct save_policy){.save = save});
    assert_ok(mirror_restore(reader.mirror, &reader.progress, &err));
    assert_int_equal(bucket->versions, versions);
    return audit_describe(dir);
}

struct audit {
    struct bucket *bucket;
    struct fault no_fault;
    struct prefix prefix;
    struct progress progress;
    struct file_set newest;
    struct map needed; /* keys */
};

static void audit_init(struct audit *audit, struct bucket *bucket)
{
    struct error err;
    *audit = (struct audit){.bucket = bucket};
    progress_init(&audit->progress, NEVER_MS);
    prefix_init(&audit->prefix, memory_store_open(bucket, &audit->no_fault));
    assert_ok(prefix_load(&audit->prefix, &audit->progress, &err));
}

static void audit_done(struct audit *audit)
{
    file_set_done(&audit->newest);
    map_done(&audit->needed);
    prefix_done(&audit->prefix);
}

struct head audit_head(struct bucket *bucket)
{
    SCOPED(audit_done) struct audit audit;
    audit_init(&audit, bucket);
    return head_copy(&audit.prefix.head);
}

static void need_file(struct audit *audit, const char *path, const struct entry *entry)
{
    const struct entry *newest = file_set_get(&audit->newest, path);
    bool is_plain = newest && str_eq(newest->side, entry->side) && utf8_valid(path, strlen(path));
    SCOPED(freep) char *key = is_plain ? xstrdup(path) : records_side_key(entry->side);
    const struct memory_object *object = map_get(&audit->bucket->objects, key);
    if (!object || crc32c_add(0, object->bytes.data, object->bytes.len) != entry->crc32c) {
        fail_msg("%s is missing, or is not that version of %s", key, path);
    }
    map_put(&audit->needed, key, NULL);
}

static void need_journal(struct audit *audit, const struct journal *journal)
{
    SCOPED(view_done) struct view view = {0};
    struct error err;
    assert_ok(view_add(&view, &audit->prefix.segments, journal, &audit->progress, &err));
    VEC_EACH(ref, journal) {
        SCOPED(freep) char *key = xasprintf(RECORDS_JOURNAL "%s", ref->name);
        map_put(&audit->needed, key, NULL);
    }
    VIEW_EACH(item, &view) {
        if (item.entry->type == ENTRY_FILE) {
            need_file(audit, item.path, item.entry);
        }
    }
}

/* Spare copies stay while a replaced writer's request may still arrive. */
static void tidy_later(struct audit *audit)
{
    static const _Atomic int64_t for_good = NEVER_MS;
    struct tidy_job job = {&audit->prefix, head_copy(&audit->prefix.head), .is_last = true,
                           .trusted_until_ms = &for_good};
    struct error err;
    fake_clock_advance(MAX(job.head.late_copy_ms - clock_wall_ms(), 0));
    assert_ok(tidy_run(&job, &audit->progress, &err));
    assert_int_equal(job.head.late_copy_ms, 0);
    head_done(&job.head);
}

void audit_assert_tidy(struct bucket *bucket)
{
    SCOPED(audit_done) struct audit audit;
    struct error err;
    audit_init(&audit, bucket);
    const struct head *head = &audit.prefix.head;
    if (head->late_copy_ms) {
        tidy_later(&audit);
    }
    const struct save *safe = history_safe(head);
    assert_ok(file_set_open(&audit.newest, &audit.prefix.segments, safe ? &safe->journal : NULL,
                            head_loose_files(head, safe), &audit.progress, &err));
    map_put(&audit.needed, RECORDS_HEAD, NULL);
    need_journal(&audit, &head->loose);
    VEC_EACH(save, &head->saves) {
        need_journal(&audit, &save->journal);
    }
    MAP_EACH(item, &bucket->objects) {
        if (!map_has(&audit.needed, item->key)) {
            fail_msg("no save needs %s", item->key);
        }
    }
    assert_int_equal(bucket->uploads.len, 0);
    assert_false(head->is_untidy);
}
