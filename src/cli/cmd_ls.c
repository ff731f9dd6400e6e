#include <string.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/printer.h"
#include "cli/terminal.h"
#include "job/status/describe.h"

static void print_row(const struct job *job, int name_width)
{
    const struct state *state = &job->state;
    SCOPED(buf_done) struct buf notes = {0};
    if (job->spec->hosts.len > 1) {
        buf_printf(&notes, "  %zu hosts", job->spec->hosts.len);
    }
    if (!state_has_ended(state)) {
        buf_printf(&notes, "  %s", state_current(state)->status);
    }
    if (describe_is_nan(state)) {
        buf_printf(&notes, "  %sNaN%s", terminal_colour(stdout, COLOUR_YELLOW),
                   terminal_colour(stdout, COLOUR_NONE));
    }
    printf("%-*s  %s%-10s%s  %s  %8s%s\n", name_width, job->spec->name,
           terminal_colour(stdout, terminal_status_colour(state->status)),
           state_status_name(state->status), terminal_colour(stdout, COLOUR_NONE),
           units_date(state->created_ms).text,
           units_time(describe_duration_ms(job, clock_wall_ms())).text, buf_str(&notes));
}

/* A job that cannot be read is named, and hides no other. */
static int list(struct db *db, const struct strv *names, json_t *summaries)
{
    int width = (int)strlen("NAME");
    VEC_EACH(name, names) {
        width = MAX(width, (int)strlen(*name));
    }
    if (!summaries && names->len == 0) {
        log_info("there are no jobs; start one with 'spotter run train.py'");
    } else if (!summaries) {
        printf("%-*s  %-10s  %-19s  %8s\n", width, "NAME", "STATUS", "STARTED", "TIME");
    }
    int exit_code = EXIT_SUCCESS;
    VEC_EACH(name, names) {
        SCOPED(job_done) struct job job = {0};
        struct error err;
        if (!job_load(&job, db, *name, &err)) {
            exit_code = err.kind == ERROR_NOT_FOUND ? exit_code : cli_fail(&err);
        } else if (summaries) {
            json_array_append_new(summaries, describe_summary(&job));
        } else {
            print_row(&job, width);
        }
    }
    return exit_code;
}

int cmd_ls(int argc, char **argv)
{
    bool json = false;
    const struct cli_option options[] = {
        {"json", .help = "print the answer to ListTrainingJobs", .flag = &json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "ls",
        .usage = "[OPTION...]",
        .about = "Lists the jobs, newest first.",
        .examples =
            "spotter ls\nspotter ls --json | jq -r '.TrainingJobSummaries[].TrainingJobName'",
        .options = options,
    };
    SCOPED(strv_done) struct strv names = {0};
    int exit_code;
    if (!cli_parse(&syntax, argc, argv, &names, &exit_code)) {
        return exit_code;
    }
    SCOPED(db_freep) struct db *db = NULL;
    struct error err;
    if (!db_open(&db, &err) || !db_names(db, &names, &err)) {
        return cli_fail(&err);
    }
    json_t *summaries = json ? json_array() : NULL;
    exit_code = list(db, &names, summaries);
    if (json) {
        printer_json(json_pack("{so}", "TrainingJobSummaries", summaries));
    }
    return exit_code;
}
