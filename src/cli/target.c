#include "cli/target.h"

bool target_parse(struct target *target, const struct cli_syntax *syntax, int argc, char **argv,
                  int *ret_exit_code)
{
    struct cli_syntax one_name = *syntax;
    one_name.usage = "[OPTION...] NAME";
    one_name.min_operands = 1;
    one_name.max_operands = 1;
    SCOPED(strv_done) struct strv operands = {0};
    if (!cli_parse(&one_name, argc, argv, &operands, ret_exit_code)) {
        return false;
    }
    struct error err;
    if (!db_open(&target->db, &err) ||
        !job_load(&target->job, target->db, operands.items[0], &err)) {
        *ret_exit_code = err.kind == ERROR_NOT_FOUND ? cli_refuse(&err) : cli_fail(&err);
        return false;
    }
    return true;
}

void target_done(struct target *target)
{
    job_done(&target->job);
    db_free(target->db);
}
