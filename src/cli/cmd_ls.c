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

PRINTF_LIKE(2, 3) static void add_warning(struct buf *notes, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    SCOPED(freep) char *text = xvasprintf(fmt, args);
    va_end(args);
    buf_printf(notes, "  %s%s%s", terminal_colour(stdout, COLOUR_YELLOW), text,
               terminal_colour(stdout, COLOUR_NONE));
}

static void print_row(const struct job *job, int name_width)
{
    const struct state *state = &job->state;
    SCOPED(buf_done) struct buf notes = {0};
    if (job->spec->hosts.len > 1) {
        buf_printf(&notes, "  %zu hosts", job->spec->hosts.len);
    }
    SCOPED_JSON json_t *troubles = describe_troubles(state, clock_wall_ms());
    if (json_get_bool(troubles, "Frozen") || json_get_bool(troubles, "Stalled")) {
        add_warning(&notes, "%s", json_get_bool(troubles, "Frozen") ? "Frozen" : "Stalled");
    } else if (!state_has_ended(state)) {
        buf_printf(&notes, "  %s", state_current(state)->status);
    }
    if (json_get_ms(troubles, "LagSeconds") > 0) {
        add_warning(&notes, "checkpoints lag %s",
                    units_time(json_get_ms(troubles, "LagSeconds")).text);
    }
    if (json_get_bool(troubles, "NaN")) {
        add_warning(&notes, "NaN");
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
            json_t *summary = describe_summary(&job);
            json_object_set_new(summary, "Spotter", describe_troubles(&job.state, clock_wall_ms()));
            json_array_append_new(summaries, summary);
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
