#include "db/logs.h"

#include "base/mem.h"
#include "spec/layout.h"

static const char *const writers[] = {LAYOUT_KEEPER, LAYOUT_FIRST_HOST};

struct logs {
    struct logfile_reader *readers[ARRAY_LEN(writers)];
};

struct logs *logs_open(const char *job_dir)
{
    struct logs *logs = xmalloc(sizeof(*logs));
    for (size_t i = 0; i < ARRAY_LEN(writers); i++) {
        SCOPED(freep) char *path = layout_log(job_dir, writers[i]);
        logs->readers[i] = logfile_reader_new(path);
    }
    return logs;
}

void logs_free(struct logs *logs)
{
    for (size_t i = 0; logs && i < ARRAY_LEN(writers); i++) {
        logfile_reader_free(logs->readers[i]);
    }
    free(logs);
}

static bool find_earliest(const struct logs *logs, size_t *ret_index,
                          struct logfile_record *ret_record)
{
    bool found = false;
    for (size_t i = 0; i < ARRAY_LEN(writers); i++) {
        struct logfile_record record;
        if (logfile_reader_peek(logs->readers[i], &record) &&
            (!found || record.time_us < ret_record->time_us)) {
            found = true;
            *ret_index = i;
            *ret_record = record;
        }
    }
    return found;
}

bool logs_read(struct logs *logs, logs_visitor *visit, void *arg, bool *ret_more, struct error *err)
{
    struct logfile_record record;
    for (size_t i = 0; i < ARRAY_LEN(writers); i++) {
        if (!logfile_reader_peek(logs->readers[i], &record) &&
            !logfile_reader_fill(logs->readers[i], err)) {
            return false;
        }
    }
    *ret_more = false;
    for (size_t i = 0; find_earliest(logs, &i, &record);) {
        *ret_more = true;
        visit(writers[i], &record, arg);
        logfile_reader_skip(logs->readers[i]);
        if (!logfile_reader_peek(logs->readers[i], &record)) {
            break; /* this file's next record may be earlier than any that we hold */
        }
    }
    return true;
}
