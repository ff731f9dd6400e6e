#include "db/logs.h"

#include "base/mem.h"
#include "base/vec.h"
#include "spec/layout.h"

/* Looking at an idle file costs about as much as passing on this many bytes. */
enum { IDLE_FILE_BYTES = 4096, FEW_FILES = 2 };

#define NO_RECORD INT64_MAX

struct file {
    char *writer;
    struct logfile_reader *reader;
    int64_t next_us; /* the time of the first record that the reader holds */
};

struct logs {
    VEC(struct file) files;
};

static void add_file(struct logs *logs, const char *job_dir, const char *writer, bool lean)
{
    SCOPED(freep) char *path = layout_log(job_dir, writer);
    struct logfile_reader *reader = lean ? logfile_reader_new_lean(path) : logfile_reader_new(path);
    VEC_PUSH(&logs->files, (struct file){xstrdup(writer), reader, NO_RECORD});
}

struct logs *logs_open(const char *job_dir, const struct strv *hosts, const char *only,
                       bool with_keeper)
{
    struct logs *logs = xcalloc(1, sizeof(*logs));
    bool lean = hosts->len > 1;
    if (with_keeper) {
        add_file(logs, job_dir, LAYOUT_KEEPER, lean);
    }
    for (size_t i = 0; i < (only ? 1 : hosts->len); i++) {
        add_file(logs, job_dir, only ?: hosts->items[i], lean);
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
    free(logs);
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
        visit(file->writer, &record, arg);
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
