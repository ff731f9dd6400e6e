#include "cli/target.h"

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/uri.h"
#include "job/manage/model_copy.h"
#include "job/record/own_store.h"
#include "job/status/describe.h"
#include "job/status/trial_list.h"
#include "spec/request.h"

bool target_parse(struct target *target, const struct cli_syntax *syntax, int argc, char **argv,
                  int *ret_exit_code)
{
    struct cli_syntax one_name = *syntax;
    one_name.usage = syntax->usage ?: "[OPTION...] NAME";
    one_name.min_operands = 1;
    one_name.max_operands = syntax->max_operands ?: 1;
    if (!cli_parse(&one_name, argc, argv, &target->operands, ret_exit_code)) {
        return false;
    }
    struct error err;
    if (!db_open(&target->db, &err) ||
        !job_load(&target->job, target->db, target->operands.items[0], &err)) {
        *ret_exit_code = err.kind == ERROR_NOT_FOUND ? cli_refuse(&err) : cli_fail(&err);
        return false;
    }
    return true;
}

void target_done(struct target *target)
{
    job_done(&target->job);
    db_free(target->db);
    strv_done(&target->operands);
}

bool target_check_host(const struct target *target, const char *host, struct error *err)
{
    const struct spec *spec = target->job.spec;
    if (!host || strv_has(&spec->hosts, host)) {
        return true;
    }
    SCOPED(freep) char *hosts = describe_hosts(spec, 0, spec->hosts.len);
    return error_set(err, ERROR_INVALID, "%s has no host '%s'; it has %s", spec->name, host, hosts);
}

/* To a job of the server's, s3:// may mean the embedded store. */
static char *portable_uri(const struct spec *spec, const char *uri)
{
    const char *embedded = json_get_str(spec->settings, SETTING_EMBEDDED_STORE);
    const char *key = embedded ? str_after(uri, "s3://") : NULL;
    return key ? path_join(embedded, key) : xstrdup(uri);
}

bool target_find_model(const char *name, char **ret_uri, bool *ret_is_archive, struct error *err)
{
    SCOPED(target_done) struct target target = {0};
    if (!db_open(&target.db, err) || !job_load(&target.job, target.db, name, err) ||
        !trial_list_take_best(&target.job, err) || !model_copy_check(&target.job, err)) {
        return false;
    }
    const struct spec *spec = target.job.spec;
    SCOPED(freep) char *model = spec_model_uri(spec);
    SCOPED(freep) char *uri = portable_uri(spec, model);
    if (!own_store_check(spec, uri, err)) {
        return false;
    }
    model_copy_warn(&target.job);
    *ret_uri = xasprintf("%s%s", uri, spec->compress_output ? "" : "/");
    *ret_is_archive = spec->compress_output;
    return true;
}

bool target_find_checkpoints(const char *name_or_uri, enum target_store store, char **ret_uri,
                             struct error *err)
{
    SCOPED(target_done) struct target target = {0};
    /* A folder such as run_1 is not taken for the job run-1. */
    SCOPED(freep) char *name = request_name_mend(name_or_uri);
    bool may_be_job =
        request_name_valid(name, err) && (str_eq(name, name_or_uri) || !fs_exists(name_or_uri));
    if (may_be_job && db_open(&target.db, err) &&
        job_load(&target.job, target.db, name_or_uri, err)) {
        if (!trial_list_take_best(&target.job, err)) {
            return false;
        }
        const struct spec *spec = target.job.spec;
        SCOPED(freep) char *uri = portable_uri(spec, spec->checkpoints.uri);
        if (store == TARGET_USE_ITS_STORE) {
            own_store_use(spec);
        } else if (!own_store_check(spec, uri, err)) {
            return false;
        }
        *ret_uri = TAKE(uri);
        return true;
    }
    SCOPED(uri_done) struct uri uri = {0};
    if ((may_be_job && !fs_is_dir(name_or_uri)) || !uri_parse(name_or_uri, &uri, err)) {
        return false;
    }
    *ret_uri = xstrdup(uri.kind == URI_LOCAL ? uri.path : name_or_uri);
    return true;
}
