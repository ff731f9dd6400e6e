#include "job/record/own_variables.h"

#include <string.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/secrets.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/layout.h"
#include "spec/spec.h"

#define RECORD_MAX_BYTES (16 * MIB)

/* Values need not be UTF-8, so the file has NAME=VALUE or NAME, each before a NUL. */
bool own_variables_record(const char *job_dir, char *const *env, struct error *err)
{
    SCOPED(buf_done) struct buf record = {0};
    for (; *env; env++) {
        SCOPED(freep) char *name = xstrndup(*env, strcspn(*env, "="));
        const char *value = str_after(*env + strlen(name), "=");
        SCOPED(freep) char *masked = value ? secrets_mask_value(NULL, name, value) : NULL;
        if (value && !str_eq(name, NOTIFIER_VARIABLE)) {
            const char *kept = str_eq(masked, value) ? *env : name;
            buf_add(&record, kept, strlen(kept) + 1);
        }
    }
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_VARIABLES);
    return fs_replace(path, buf_str(&record), record.len, 0600, err);
}

/* Sorts the variables into those that are at hand, and the names of the others. */
static bool read_record(const char *job_dir, struct strv *env, struct strv *missing,
                        struct error *err)
{
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_VARIABLES);
    SCOPED(buf_done) struct buf record = {0};
    if (!fs_read(path, RECORD_MAX_BYTES, &record, err)) {
        return false;
    }
    for (size_t at = 0; at < record.len; at += strlen(record.data + at) + 1) {
        const char *item = record.data + at;
        if (strchr(item, '=')) {
            strv_add(env, item);
        } else if (getenv(item)) {
            strv_setenv(env, item, getenv(item));
        } else {
            strv_add(missing, item);
        }
    }
    return true;
}

bool own_variables_recall(const char *job_dir, struct strv *out, struct error *err)
{
    SCOPED(strv_done) struct strv missing = {0};
    return read_record(job_dir, out, &missing, err);
}

void own_variables_warn(const char *job_dir)
{
    SCOPED(strv_done) struct strv env = {0};
    SCOPED(strv_done) struct strv missing = {0};
    struct error unknown;
    if (read_record(job_dir, &env, &missing, &unknown) && missing.len > 0) {
        SCOPED(freep) char *names = strv_join(&missing, ", ");
        log_warning("the job's controller had died, and the process that revived it lacks the "
                    "secrets %s; further trials run without them",
                    names);
    }
}
