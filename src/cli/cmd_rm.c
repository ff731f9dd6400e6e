#include "cli/commands.h"
#include "cli/options.h"
#include "job/manage/remove.h"

struct named {
    int64_t id; /* 0 if there is no such job */
    const char *name;
};

static int newest_first(const void *a, const void *b)
{
    int64_t first = ((const struct named *)a)->id;
    int64_t second = ((const struct named *)b)->id;
    return (first < second) - (first > second);
}

/* A job that uses another's files is the newer one, so it goes first and leaves them unused. */
static struct named *in_order(struct db *db, const struct strv *names)
{
    struct named *jobs = xcalloc(names->len, sizeof(*jobs));
    for (size_t i = 0; i < names->len; i++) {
        SCOPED(spec_freep) struct spec *spec = NULL;
        struct error told_later;
        jobs[i].name = names->items[i];
        db_find(db, jobs[i].name, &jobs[i].id, &spec, &told_later);
    }
    qsort(jobs, names->len, sizeof(*jobs), newest_first);
    return jobs;
}

int cmd_rm(int argc, char **argv)
{
    bool force = false;
    const struct cli_option options[] = {
        {"force", 'f', .help = "give up files of which there is no other copy", .flag = &force},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "rm",
        .usage = "[OPTION...] NAME...",
        .about =
            "Removes jobs that have ended: their logs, their folders, and what they wrote in the\n"
            "embedded store. A URI that you named is never touched, nor is a file that another\n"
            "job uses. If the only copy of 1 MiB or more would go, it takes --force. A\n"
            "tuning job takes its trials with it.",
        .examples = "spotter rm baseline baseline-resumed",
        .options = options,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    };
    SCOPED(strv_done) struct strv names = {0};
    int exit_code = EXIT_SUCCESS;
    if (!cli_parse(&syntax, argc, argv, &names, &exit_code)) {
        return exit_code;
    }
    SCOPED(db_freep) struct db *db = NULL;
    struct error err;
    if (!db_open(&db, &err)) {
        return cli_fail(&err);
    }
    SCOPED(place_users_done) struct place_users users = {0};
    SCOPED(freep) struct named *jobs = in_order(db, &names);
    for (size_t i = 0; i < names.len; i++) {
        VEC_PUSH(&users.leaving, jobs[i].id);
    }
    for (size_t i = 0; i < names.len; i++) {
        SCOPED(job_done) struct job job = {0};
        if (!job_load(&job, db, jobs[i].name, &err) ||
            !remove_job_children(&job, force, &users, &err) ||
            !remove_job(&job, force, &users, &err)) {
            bool refused = err.kind == ERROR_NOT_FOUND || err.kind == ERROR_CONFLICT;
            exit_code = refused ? cli_refuse(&err) : cli_fail(&err);
        }
    }
    return exit_code;
}
