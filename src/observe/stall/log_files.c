#include "observe/stall/log_files.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/str.h"
#include "sys/proctree.h"

enum { FILES_MAX = 256, TAIL_BYTES = 4096 };

struct log_file {
    off_t size;
    int64_t changed_wall_ms;
    bool is_log; /* its last change only added lines of text */
};

struct round {
    struct log_files *logs;
    struct map files;
    int64_t since_ms; /* how long ago the last round was */
};

static char *key_of(const struct stat *st)
{
    return xasprintf("%ju %ju", (uintmax_t)st->st_dev, (uintmax_t)st->st_ino);
}

/* The process may have given the descriptor to a pipe or a device since, which we must not open. */
static ssize_t read_file(const char *link, char *text, size_t len, off_t offset)
{
    SCOPED(fd_close) int place = open(link, O_PATH | O_CLOEXEC);
    struct stat st;
    if (place < 0 || fstat(place, &st) < 0 || !S_ISREG(st.st_mode)) {
        return -1;
    }
    SCOPED(freep) char *path = xasprintf("/proc/self/fd/%d", place);
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? -1 : pread(fd, text, len, offset);
}

/* Returns false if what follows `from` is not lines of text. */
static bool add_tail(struct output_progress *output, const char *link, const struct log_file *file,
                     off_t from)
{
    char text[TAIL_BYTES];
    off_t offset = MAX(from, file->size - TAIL_BYTES);
    ssize_t len = read_file(link, text, (size_t)(file->size - offset), offset);
    const char *end = len > 0 ? memrchr(text, '\n', (size_t)len) : NULL;
    if (!end || memchr(text, '\0', (size_t)len)) {
        return false;
    }
    const char *start = offset > from ? memchr(text, '\n', (size_t)len) : text;
    output_progress_add(output, STDOUT_FILENO, start, (size_t)(end + 1 - start),
                        file->changed_wall_ms);
    output_progress_take(output, file->changed_wall_ms);
    return start < end;
}

/* What a file holds when it is first seen may be of any age, so that is no news. */
static void judge(const struct round *round, const char *link, struct log_file *file,
                  const struct log_file *before)
{
    struct log_files *logs = round->logs;
    const uint64_t *counts = logs->output.counts;
    uint64_t news = counts[OUTPUT_NEWS] + counts[OUTPUT_TRAINING];
    uint64_t any = news + counts[OUTPUT_REPEAT] + counts[OUTPUT_RETRY];
    logs->output.lateness_ms = before ? round->since_ms : 0;
    file->is_log = add_tail(&logs->output, link, file, before ? before->size : 0);
    uint64_t news_now = counts[OUTPUT_NEWS] + counts[OUTPUT_TRAINING];
    if (before && news_now != news) {
        logs->news_wall_ms = MAX(logs->news_wall_ms, file->changed_wall_ms);
    } else if (news_now + counts[OUTPUT_REPEAT] + counts[OUTPUT_RETRY] != any) {
        logs->repeat_wall_ms = MAX(logs->repeat_wall_ms, file->changed_wall_ms);
    }
}

static void follow(const char *link, const struct stat *st, void *arg)
{
    struct round *round = arg;
    SCOPED(freep) char *key = key_of(st);
    if (round->files.len == FILES_MAX || map_has(&round->files, key)) {
        return;
    }
    const struct log_file *before = map_get(&round->logs->files, key);
    struct log_file *file = xmalloc(sizeof(*file));
    *file = (struct log_file){
        .size = st->st_size,
        .changed_wall_ms = st->st_mtim.tv_sec * SECOND_MS + st->st_mtim.tv_nsec / MILLISECOND_NS,
    };
    map_put(&round->files, key, file);
    if (file->size > (before ? before->size : 0)) {
        judge(round, link, file, before);
    } else if (before) {
        file->is_log = before->is_log && before->changed_wall_ms == file->changed_wall_ms;
    }
}

void log_files_read(struct log_files *logs, const pid_t *pids, size_t count)
{
    int64_t now_ms = clock_now_ms();
    struct round round = {.logs = logs, .since_ms = now_ms - TAKE_AND_SET(logs->read_ms, now_ms)};
    logs->news_wall_ms = logs->repeat_wall_ms = 0;
    for (size_t i = 0; i < count; i++) {
        proctree_visit_written(pids[i], follow, &round);
    }
    map_done_with(&logs->files, free);
    logs->files = round.files;
}

bool log_files_has(const struct log_files *logs, const struct stat *st)
{
    SCOPED(freep) char *key = logs->files.len > 0 ? key_of(st) : NULL;
    const struct log_file *file = key ? map_get(&logs->files, key) : NULL;
    return file && file->is_log;
}

void log_files_done(struct log_files *logs)
{
    map_done_with(&logs->files, free);
}
