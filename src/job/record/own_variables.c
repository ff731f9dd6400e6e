#include "job/record/own_variables.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/secrets.h"
#include "base/str.h"
#include "base/units.h"
#include "spec/layout.h"

#define RECORD_MAX_BYTES (16 * MIB)

/* The value by which a user says that a secret is not needed. */
#define WAIVED "unset"

/* Values need not be UTF-8, so the file has NAME=VALUE or NAME, each before a NUL. */
bool own_variables_record(const char *job_dir, char *const *env, struct error *err)
{
    SCOPED(buf_done) struct buf record = {0};
    for (; *env; env++) {
        SCOPED(freep) char *name = xstrndup(*env, strcspn(*env, "="));
        const char *value = str_after(*env + strlen(name), "=");
        SCOPED(freep) char *masked = value ? secrets_mask_value(NULL, name, value) : NULL;
        if (value && !str_eq(name, NOTIFIER_VARIABLE)) {
            const char *kept = !*value || str_eq(masked, value) ? *env : name;
            buf_add(&record, kept, strlen(kept) + 1);
        }
    }
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_VARIABLES);
    return fs_replace(path, buf_str(&record), record.len, 0600, err);
}

struct recalled {
    struct strv env;
    struct strv missing; /* the names of secrets */
    struct buf record;   /* without the secrets that are waived */
    bool has_waiver;
};

static void recalled_done(struct recalled *recalled)
{
    strv_done(&recalled->env);
    strv_done(&recalled->missing);
    buf_done(&recalled->record);
}

/* Each job of the embedded store gets a key of its own, and none of its starter's AWS settings. */
static bool is_passed_on(const struct spec *spec, const char *name)
{
    return !json_get_str(spec->settings, SETTING_ENDPOINT) || !str_starts(name, "AWS_");
}

static bool read_record(const struct spec *spec, const char *job_dir, struct recalled *out,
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
            strv_add(&out->env, item);
        } else if (str_eq(getenv(item), WAIVED)) {
            out->has_waiver = true;
            continue;
        } else if (!str_empty(getenv(item))) {
            strv_setenv(&out->env, item, getenv(item));
        } else if (is_passed_on(spec, item)) {
            strv_add(&out->missing, item);
        }
        buf_add(&out->record, item, strlen(item) + 1);
    }
    return true;
}

bool own_variables_recall(const struct spec *spec, const char *job_dir, struct strv *out,
                          struct error *err)
{
    SCOPED(recalled_done) struct recalled recalled = {0};
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_VARIABLES);
    SCOPED(freep) char *mark = path_join(job_dir, LAYOUT_LACKING);
    if (!read_record(spec, job_dir, &recalled, err) ||
        (recalled.has_waiver &&
         !fs_replace(path, buf_str(&recalled.record), recalled.record.len, 0600, err))) {
        return false;
    }
    strv_extend(out, recalled.env.items);
    return recalled.missing.len > 0
               ? fs_write(mark, "", 0, 0600, err)
               : unlink(mark) == 0 || errno == ENOENT || error_errno(err, errno, "remove %s", mark);
}

bool own_variables_are_lacking(const char *job_dir)
{
    SCOPED(freep) char *mark = path_join(job_dir, LAYOUT_LACKING);
    return fs_exists(mark);
}

char *own_variables_complaint(const struct spec *spec, const char *job_dir)
{
    SCOPED(recalled_done) struct recalled recalled = {0};
    struct error err;
    if (!read_record(spec, job_dir, &recalled, &err)) {
        return xasprintf("No further trial can start: %s", err.text);
    }
    if (recalled.missing.len == 0) {
        return NULL;
    }
    SCOPED(freep) char *names = strv_join(&recalled.missing, ", ");
    return xasprintf("No further trial can start without %s. The controller was restarted, and "
                     "secrets are not stored. Export %s and run 'spotter describe %s'. If the "
                     "script does not need a variable, give it the value '" WAIVED "'",
                     names, recalled.missing.len > 1 ? "them" : "it", spec->name);
}
