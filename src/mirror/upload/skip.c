#include "mirror/upload/skip.h"

#include <fcntl.h>

#include "base/fs.h"
#include "mirror/settle/nan_judge.h"

enum { CHUNK_BYTES = 256 << 10 };

static bool count_snapshot(struct snapshot *snapshot, int64_t size, struct progress *progress,
                           struct tensor_counts *ret_counts)
{
    struct tensor_counter counter = {0};
    int64_t offset;
    int fd = snapshot_begin_read(snapshot, &offset);
    SCOPED(tensor_map_freep) struct tensor_map *map = tensor_map_read(fd, offset, size);
    tensor_map_count_packed(map, fd, offset, &counter.counts);
    snapshot_end_read(snapshot);
    const struct store_source source = snapshot_source(snapshot);
    SCOPED(freep) char *chunk = xmalloc(CHUNK_BYTES);
    /* Of a file without tensors, one read shows whether the version is still there. */
    int64_t end = map ? size : MIN(size, 1);
    for (int64_t at = 0; at < end; at += CHUNK_BYTES) {
        size_t len = (size_t)MIN(end - at, CHUNK_BYTES);
        struct error ignored;
        if (!progress_check_local(progress, &ignored) ||
            !source.read(source.arg, chunk, len, at, &ignored)) {
            return false;
        }
        tensor_counter_add(&counter, map, chunk, len, at);
    }
    *ret_counts = counter.counts;
    return true;
}

static bool count_file(const struct upload_site *site, const char *dir, struct captured_file *file,
                       struct progress *progress)
{
    if (file->snapshot) {
        return count_snapshot(file->snapshot, file->entry.size, progress, &file->entry.counts);
    }
    SCOPED(fd_close) int root = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    SCOPED(snapshot_freep) struct snapshot *snapshot = NULL;
    const struct snapshot_request request = {root, file->path, file->source, 0, false};
    struct error ignored;
    return snapshot_open(site->guard, &request, &snapshot, &ignored) &&
           file_version_same_content(&snapshot_file_status(snapshot)->version, &file->version) &&
           count_snapshot(snapshot, file->entry.size, progress, &file->entry.counts);
}

/* Returns false if a file cannot be read, so that the capture will not be stored as whole. */
static bool count_capture(const struct upload_site *site, struct capture *capture,
                          struct progress *progress, struct tensor_counts *ret_total)
{
    struct tensor_counts total = {0};
    MAP_EACH(item, &capture->files) {
        struct captured_file *file = item->value;
        bool needs_count = file->entry.type == ENTRY_FILE && file->entry.habit == HABIT_SAVE &&
                           !file->is_sent && !file->is_counted;
        if (file->is_lost || (needs_count && !count_file(site, capture->dir, file, progress))) {
            return false;
        }
        file->is_counted = true;
        total.values += file->entry.counts.values;
        total.nans += file->entry.counts.nans;
        total.infinities += file->entry.counts.infinities;
    }
    *ret_total = total;
    return true;
}

static void add_files(struct nan_judge *judge, const struct capture *capture)
{
    MAP_EACH(item, &capture->files) {
        const struct captured_file *file = item->value;
        nan_judge_add(judge, file->path, &file->entry.counts);
    }
}

/* Lets each of the capture's families be compared with the shares that `total` has. */
static void trust_shares(struct nan_judge *judge, const struct capture *capture,
                         const struct tensor_counts *total)
{
    MAP_EACH(item, &capture->files) {
        const struct captured_file *file = item->value;
        double scale = (double)file->entry.counts.values / (double)MAX(total->values, 1);
        const struct tensor_counts expected = {file->entry.counts.values,
                                               (int64_t)(scale * (double)total->nans),
                                               (int64_t)(scale * (double)total->infinities)};
        nan_judge_add(judge, file->path, &expected);
    }
    nan_judge_trust(judge);
}

bool skip_is_harmless(const struct upload_site *site, struct capture *earlier,
                      struct capture *later, struct progress *progress)
{
    struct tensor_counts before;
    struct tensor_counts after;
    bool is_readable = count_capture(site, later, progress, &after);
    if (is_readable && after.nans + after.infinities == 0 && !later->is_loss_nan) {
        return true;
    }
    struct error ignored;
    if (!count_capture(site, earlier, progress, &before)) {
        return progress_check_local(progress, &ignored);
    }
    if (!is_readable) {
        return false;
    }
    /* The later save is judged as if the earlier one were the last that was finite. A family that
     * the earlier one lacks is compared with all of its files together. */
    SCOPED(nan_judge_done) struct nan_judge judge = {0};
    trust_shares(&judge, later, &before);
    add_files(&judge, earlier);
    nan_judge_trust(&judge);
    add_files(&judge, later);
    SCOPED(freep) char *why = nan_judge_weigh(&judge, later->is_loss_nan, !earlier->is_loss_nan);
    return !why;
}
