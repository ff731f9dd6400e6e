#include "observe/metrics/tensorboard_read.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/map.h"
#include "base/path.h"
#include "base/str.h"
#include "formats/crc.h"
#include "formats/tfevents.h"
#include "observe/metrics/tensorboard_find.h"

enum { MAX_FILES = 100000, BATCH_MS = 250 };

/* What a writer wrote, under however many paths it has been copied or moved to. */
struct stream {
    int64_t counted; /* up to this offset */
    char *run;       /* NULL until a scalar needs it */
    struct map tags; /* those that were marked as scalars */
};

struct file {
    char *path;
    char *folder; /* below its root */
    bool inherited;
    bool finished;
    int64_t offset;
    struct stream *stream; /* known from its first scalar on */
};

struct tensorboard_read {
    char *fence;
    struct strv roots;
    struct map paths;          /* of all the files that have been found */
    VEC(struct file *) active; /* those that may have more, in the order of reading */
    size_t turn;
    struct map streams; /* by file name and the checksum of their first scalar's record */
    struct map runs;    /* by name, the folder that has it */
    bool warned_of_limit;
};

struct reading {
    struct tensorboard_read *events;
    struct file *file;
    struct cursor cursor;
    struct buf event;
    struct points *out;
};

struct tensorboard_read *tensorboard_read_new(const char *fence, const struct strv *roots)
{
    struct tensorboard_read *events = xcalloc(1, sizeof(*events));
    events->fence = xstrdup(fence);
    strv_extend(&events->roots, roots->items);
    return events;
}

static void file_free(struct file *file)
{
    free(file->path);
    free(file->folder);
    free(file);
}

static void stream_free(void *data)
{
    struct stream *stream = data;
    map_done(&stream->tags);
    free(stream->run);
    free(stream);
}

void tensorboard_read_free(struct tensorboard_read *events)
{
    if (!events) {
        return;
    }
    VEC_EACH(file, &events->active) {
        file_free(*file);
    }
    free(events->active.items);
    map_done(&events->paths);
    map_done_with(&events->streams, stream_free);
    map_done_with(&events->runs, free);
    strv_done(&events->roots);
    free(events->fence);
    free(events);
}

static struct stream *find_stream(const struct reading *reading)
{
    struct map *streams = &reading->events->streams;
    SCOPED(freep)
    char *key = xasprintf("%s %08x", path_base(reading->file->path),
                          crc32c_add(0, reading->event.data, reading->event.len));
    if (!map_has(streams, key)) {
        map_put(streams, key, xcalloc(1, sizeof(struct stream)));
    }
    return map_get(streams, key);
}

/* The first folder to ask for a short name has it, and later ones go by their whole path. */
static char *name_run(struct tensorboard_read *events, const char *folder)
{
    SCOPED(freep) char *name = tensorboard_find_run_name(folder);
    if (!map_has(&events->runs, name)) {
        map_put(&events->runs, name, xstrdup(folder));
    }
    return str_eq(map_get(&events->runs, name), folder) ? TAKE(name) : xstrdup(folder);
}

static void take_scalar(const struct tfevents_scalar *scalar, void *arg)
{
    struct reading *reading = arg;
    struct file *file = reading->file;
    struct stream *stream = file->stream = file->stream ?: find_stream(reading);
    if (file->inherited) {
        stream->counted = MAX(stream->counted, reading->cursor.size);
    }
    SCOPED(freep)
    char *tag =
        xstrndup((const char *)scalar->tag.data, MIN(scalar->tag.len, METRIC_NAME_MAX_BYTES));
    if (scalar->kind == TFEVENTS_SCALAR && stream->tags.len < METRIC_MAX_SERIES) {
        map_put(&stream->tags, tag, NULL);
    }
    if (reading->cursor.at <= stream->counted ||
        (scalar->kind == TFEVENTS_UNMARKED && !map_has(&stream->tags, tag))) {
        return;
    }
    bool saved = scalar->kind == TFEVENTS_DEBUGGER;
    if (!saved && !stream->run) {
        stream->run = name_run(reading->events, file->folder);
    }
    const char *run = saved ? scalar->mode : stream->run;
    SCOPED(freep) char *name = xasprintf("%s%s%s", run, *run ? "/" : "", tag);
    points_add(reading->out,
               (struct metric_point){saved ? METRIC_DEBUGGER : METRIC_TENSORBOARD, name,
                                     .wall_ms = scalar->wall_ms ?: clock_wall_ms(),
                                     .step = scalar->step, .value = scalar->value,
                                     .rank = METRIC_NO_RANK});
}

/* Returns false if it has to pause. */
static bool read_records(struct reading *reading, int64_t pause_ms)
{
    struct file *file = reading->file;
    while (!(file->inherited && file->stream) && tfevents_next(&reading->cursor, &reading->event)) {
        if (reading->event.len == 0 &&
            reading->cursor.at - file->offset < TFEVENTS_RECORD_MAX_BYTES) {
            points_add_gap(reading->out, clock_wall_ms()); /* a damaged record, not a huge image */
        }
        tfevents_scalars((struct bytes){(const uint8_t *)reading->event.data, reading->event.len},
                         take_scalar, reading);
        file->offset = reading->cursor.at;
        if (file->stream) {
            file->stream->counted = MAX(file->stream->counted, file->offset);
        }
        if (reading->out->len >= POINTS_BATCH || clock_now_ms() >= pause_ms) {
            return false;
        }
    }
    return true;
}

/* One that is gone may be back under another path, or under its own with other content. */
static void forget(struct tensorboard_read *events, struct file *file)
{
    map_remove(&events->paths, file->path);
    file->finished = true;
}

static bool read_file(struct tensorboard_read *events, struct file *file, int64_t pause_ms,
                      struct points *out)
{
    struct stat st;
    if (lstat(file->path, &st) < 0 || !S_ISREG(st.st_mode) || st.st_size < file->offset) {
        forget(events, file);
        return true;
    }
    SCOPED(fd_close)
    int fd = st.st_size == file->offset
                 ? -1
                 : tensorboard_find_open(events->fence, file->path, O_NOFOLLOW);
    if (fd < 0) {
        return true; /* a container's file may be ours to read only at the end */
    }
    struct reading reading = {events, file, .out = out};
    cursor_init(&reading.cursor, fd, st.st_size);
    reading.cursor.at = file->offset;
    bool at_end = read_records(&reading, pause_ms);
    buf_done(&reading.event);
    /* smdebug writes a file for each step, and gives it this name once it is whole. */
    bool whole = fnmatch("[0-9]*_*.tfevents", path_base(file->path), 0) == 0;
    file->finished = whole && file->offset == st.st_size;
    return at_end;
}

static void add_file(struct tensorboard_read *events, const char *root, const char *inside,
                     int64_t started_ns)
{
    SCOPED(freep) char *path = path_join(root, inside);
    struct stat st;
    if (map_has(&events->paths, path) || lstat(path, &st) < 0) {
        return;
    }
    map_put(&events->paths, path, NULL);
    struct file *file = xmalloc(sizeof(*file));
    size_t folder_len = (size_t)(path_base(inside) - inside);
    *file =
        (struct file){TAKE(path), xstrndup(inside, folder_len > 0 ? folder_len - 1 : 0),
                      .inherited = st.st_mtim.tv_sec * SECOND_NS + st.st_mtim.tv_nsec < started_ns};
    if (file->inherited) {
        struct points none = {0}; /* it is read only to know a copy of it */
        read_file(events, file, clock_now_ms() + BATCH_MS, &none);
        file_free(file);
    } else {
        VEC_PUSH(&events->active, file);
    }
}

void tensorboard_read_search(struct tensorboard_read *events, int64_t started_ns)
{
    events->turn = 0;
    VEC_EACH(root, &events->roots) {
        SCOPED(strv_done) struct strv found = {0};
        bool whole = tensorboard_find_find(events->fence, *root, &events->roots, &found);
        for (size_t i = 0; i < found.len && events->paths.len < MAX_FILES; i++) {
            add_file(events, *root, found.items[i], started_ns);
        }
        if ((!whole || events->paths.len == MAX_FILES) &&
            !TAKE_AND_SET(events->warned_of_limit, true)) {
            log_info("%s has too many files to search them all for TensorBoard's scalars", *root);
        }
    }
}

static void drop_finished(struct tensorboard_read *events)
{
    size_t kept = 0;
    VEC_EACH(file, &events->active) {
        if ((*file)->finished) {
            file_free(*file);
        } else {
            events->active.items[kept++] = *file;
        }
    }
    events->active.len = kept;
}

bool tensorboard_read_read(struct tensorboard_read *events, struct points *out)
{
    int64_t pause_ms = clock_now_ms() + BATCH_MS;
    for (; events->turn < events->active.len; events->turn++) {
        struct file *file = events->active.items[events->turn];
        if (!file->finished && !read_file(events, file, pause_ms, out)) {
            return true;
        }
    }
    events->turn = 0;
    drop_finished(events);
    return false;
}
