#include "cli/targets.h"

void targets_done(struct targets *targets)
{
    VEC_EACH(job, &targets->jobs) {
        job_done(job);
    }
    free(targets->jobs.items);
    db_free(targets->db);
}

bool targets_add(struct targets *targets, const char *name, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    if ((!targets->db && !db_open(&targets->db, err)) || !job_load(&job, targets->db, name, err)) {
        return false;
    }
    VEC_EACH(known, &targets->jobs) {
        if (known->id == job.id) {
            return true;
        }
    }
    VEC_PUSH(&targets->jobs, TAKE_AND_SET(job, (struct job){0}));
    return true;
}

bool targets_parse(struct targets *targets, const struct cli_syntax *syntax, int argc, char **argv,
                   int *ret_exit_code)
{
    struct cli_syntax with_names = *syntax;
    with_names.usage = "[OPTION...] NAME...";
    with_names.min_operands = 1;
    with_names.max_operands = SIZE_MAX;
    SCOPED(strv_done) struct strv names = {0};
    if (!cli_parse(&with_names, argc, argv, &names, ret_exit_code)) {
        return false;
    }
    VEC_EACH(name, &names) {
        struct error err;
        if (!targets_add(targets, *name, &err)) {
            *ret_exit_code = err.kind == ERROR_NOT_FOUND ? cli_refuse(&err) : cli_fail(&err);
            return false;
        }
    }
    return true;
}
