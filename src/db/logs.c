#include "db/logs.h"

#include <string.h>

#include "base/mem.h"
#include "base/vec.h"
#include "db/log_tail.h"
#include "spec/layout.h"

/* Looking at an idle file costs about as much as passing on this many bytes. */
enum { IDLE_FILE_BYTES = 4096, FEW_FILES = 2, TAIL_BYTES = 64 * 1024, TAIL_GROWTH = 8 };

#define NO_RECORD INT64_MAX

struct file {
    char *writer;
    struct logfile_reader *reader;
    int64_t next_us; /* the time of the first record that the reader holds */
};

struct logs {
    VEC(struct file) files;
    struct log_tail tail;
};

/* Takes over `path`. */
static void add_file(struct logs *logs, char *path, const char *writer, bool lean)
{
    struct logfile_reader *reader = lean ? logfile_reader_new_lean(path) : logfile_reader_new(path);
    VEC_PUSH(&logs->files, (struct file){xstrdup(writer), reader, NO_RECORD});
    free(path);
}

struct logs *logs_open(const char *job_dir, const struct strv *hosts, const char *only,
                       bool with_keeper)
{
    struct logs *logs = xcalloc(1, sizeof(*logs));
    bool lean = hosts->len > 1;
    if (with_keeper) {
        add_file(logs, layout_log(job_dir, LAYOUT_KEEPER), LAYOUT_KEEPER, lean);
        add_file(logs, layout_log(job_dir, LAYOUT_RELAY), LAYOUT_KEEPER, true);
    }
    for (size_t i = 0; i < (only ? 1 : hosts->len); i++) {
        const char *host = only ?: hosts->items[i];
        add_file(logs, layout_log(job_dir, host), host, lean);
        if (with_keeper) {
            add_file(logs, layout_late_log(job_dir, host), host, true);
        }
    }
    return logs;
}

void logs_free(struct logs *logs)
{
    if (!logs) {
        return;
    }
    VEC_EACH(file, &logs->files) {
        logfile_reader_free(file->reader);
        free(file->writer);
    }
    free(logs->files.items);
    log_tail_done(&logs->tail);
    free(logs);
}

struct line_count {
    int64_t ended;
    int64_t open; /* at most one for each stream */
};

/* Reads to the end of the file. */
static bool count_lines(struct logfile_reader *reader, struct line_count *count, struct error *err)
{
    bool is_open[LOGFILE_SPOTTER + 1] = {0};
    *count = (struct line_count){0};
    for (bool more = true; TAKE_AND_SET(more, false);) {
        if (!logfile_reader_fill(reader, err)) {
            return false;
        }
        for (struct logfile_record record; logfile_reader_peek(reader, &record); more = true) {
            const char *at = record.data;
            const char *end = record.data + record.len;
            for (const char *found; (found = memchr(at, '\n', (size_t)(end - at)));
                 at = found + 1) {
                count->ended++;
            }
            count->open += (at < end) - TAKE_AND_SET(is_open[record.stream], at < end);
            logfile_reader_skip(reader);
        }
    }
    return true;
}

/* Moves to a place that has more than `lines` whole lines after it, or to the start. The first line
 * of each stream may have begun before that place, and so does not count. */
static bool seek_lines(struct logfile_reader *reader, int64_t lines, struct line_count *count,
                       struct error *err)
{
    for (int64_t bytes = TAIL_BYTES;; bytes *= TAIL_GROWTH) {
        if (!logfile_reader_seek_back(reader, bytes, err)) {
            return false;
        }
        int64_t start = logfile_reader_tell(reader);
        if (!count_lines(reader, count, err)) {
            return false;
        }
        if (start == 0 || lines == 0 || count->ended > lines + LOGFILE_SPOTTER) {
            logfile_reader_seek(reader, lines == 0 ? logfile_reader_tell(reader) : start);
            return true;
        }
    }
}

bool logs_keep_tail(struct logs *logs, int64_t lines, struct error *err)
{
    struct line_count total = {0};
    VEC_EACH(file, &logs->files) {
        struct line_count count;
        if (!seek_lines(file->reader, lines, &count, err)) {
            return false;
        }
        total.ended += count.ended;
        total.open += count.open;
    }
    logs->tail.lines_to_drop = lines == 0 ? 0 : MAX(total.ended - MAX(lines - total.open, 0), 0);
    return true;
}

static void note_next(struct file *file)
{
    struct logfile_record record;
    file->next_us = logfile_reader_peek(file->reader, &record) ? record.time_us : NO_RECORD;
}

static bool refill(struct file *file, struct error *err)
{
    if (file->next_us != NO_RECORD) {
        return true;
    }
    bool ok = logfile_reader_fill(file->reader, err);
    note_next(file);
    return ok;
}

static struct file *find_earliest(const struct logs *logs)
{
    struct file *earliest = NULL;
    int64_t earliest_us = NO_RECORD;
    VEC_EACH(file, &logs->files) {
        if (file->next_us < earliest_us) {
            earliest = file;
            earliest_us = file->next_us;
        }
    }
    return earliest;
}

bool logs_read(struct logs *logs, logs_visitor *visit, void *arg, bool *ret_more, struct error *err)
{
    VEC_EACH(file, &logs->files) {
        if (!refill(file, err)) {
            return false;
        }
    }
    *ret_more = false;
    int64_t owed_bytes = ((int64_t)logs->files.len - FEW_FILES) * IDLE_FILE_BYTES;
    struct logfile_record record;
    for (struct file *file;
         (file = find_earliest(logs)) && logfile_reader_peek(file->reader, &record);) {
        *ret_more = true;
        log_tail_pass(&logs->tail, file->writer, &record, visit, arg);
        owed_bytes -= (int64_t)record.len;
        logfile_reader_skip(file->reader);
        note_next(file);
        /* This file's next record may be earlier than any that we hold. */
        if (file->next_us == NO_RECORD && owed_bytes <= 0) {
            break;
        }
        if (!refill(file, err)) {
            return false;
        }
    }
    return true;
}
