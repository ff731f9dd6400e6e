#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/target.h"
#include "db/logs.h"

static bool print_so_far(struct logs *logs, struct printer *printer, struct error *err)
{
    for (bool more = true; more && !printer->broken;) {
        if (!logs_read(logs, printer_print, printer, &more, err)) {
            return false;
        }
    }
    return true;
}

int cmd_logs(int argc, char **argv)
{
    bool following = false;
    bool timed = false;
    bool json = false;
    const char *host = NULL;
    int64_t tail = -1;
    const struct cli_option options[] = {
        {"follow", 'f', .help = "go on until the job has ended", .flag = &following},
        {"tail", 'n', "N", "start with the last N lines", .number = &tail},
        {"timestamps", 't', .help = "put its time before each line", .flag = &timed},
        {"host", 0, "HOST", "only what this host printed, such as algo-2", .text = &host},
        {"json", .help = "print one object a line: Time, Host, Stream, Text", .flag = &json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "logs",
        .about = "Prints a job's output from all its attempts: the script's stdout on stdout, and\n"
                 "its stderr and Spotter's own words on stderr. With several hosts, each line\n"
                 "starts with its host's name.",
        .examples = "spotter logs -f --tail 20 baseline\nspotter logs -t baseline 2>&1 | less",
        .options = options,
    };
    SCOPED(target_done) struct target target = {0};
    int exit_code;
    if (!target_parse(&target, &syntax, argc, argv, &exit_code)) {
        return exit_code;
    }
    const struct spec *spec = target.job.spec;
    struct error err;
    if (!target_check_host(&target, host, &err)) {
        return cli_refuse(&err);
    }
    struct printer printer = {.style = json    ? PRINTER_JSON
                                       : timed ? PRINTER_TIMED
                                               : PRINTER_RAW,
                              .names_hosts = !host && spec->hosts.len > 1};
    SCOPED(logs_freep) struct logs *logs = logs_open(target.job.dir, &spec->hosts, host, !host);
    if (tail >= 0 && !logs_keep_tail(logs, tail, &err)) {
        return cli_fail(&err);
    }
    const struct follow_options how = {.printer = &printer, .show_log = true, .logs = logs};
    bool ok = following ? follow(&target.job, &how, &err) : print_so_far(logs, &printer, &err);
    printer_done(&printer);
    if (!ok || printer.error.text[0]) {
        return cli_fail(ok ? &printer.error : &err);
    }
    return EXIT_SUCCESS;
}
