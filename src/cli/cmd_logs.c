#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/target.h"
#include "db/logs.h"

static bool print_so_far(const struct job *job, const char *host, struct printer *printer,
                         struct error *err)
{
    SCOPED(logs_freep) struct logs *logs = logs_open(job->dir, &job->spec->hosts, host, !host);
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
    const struct cli_option options[] = {
        {"follow", 'f', .help = "go on until the job has ended", .flag = &following},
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
        .examples = "spotter logs -f baseline\nspotter logs -t baseline 2>&1 | less",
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
    const struct follow_options how = {.printer = &printer, .show_log = true, .host = host};
    bool ok = following ? follow(&target.job, &how, &err)
                        : print_so_far(&target.job, host, &printer, &err);
    printer_done(&printer);
    if (!ok || printer.error.text[0]) {
        return cli_fail(ok ? &printer.error : &err);
    }
    return EXIT_SUCCESS;
}
