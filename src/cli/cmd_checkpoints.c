#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/printer.h"
#include "cli/target.h"
#include "cli/terminal.h"
#include "mirror/remote/save_list.h"

#define TIMEOUT_MS (30 * SECOND_MS)

static void print_save(const json_t *save)
{
    const char *state = json_get_str(save, "State");
    bool is_whole = str_eq(state, "whole");
    SCOPED(buf_done) struct buf note = {0};
    buf_printf(&note, "%s%s%s", json_get_bool(save, "Safe") ? "last safe; " : "",
               json_get_bool(save, "Final") ? "final; " : "", json_get_str(save, "Reason") ?: "");
    SCOPED(freep) char *printable = utf8_printable(buf_str(&note));
    printf("%4" PRId64 "  %s  %s%-10s%s  %5" PRId64 "  %10s  %s\n", json_get_int(save, "Number", 0),
           units_date(json_get_ms(save, "Time")).text,
           terminal_colour(stdout, is_whole ? COLOUR_NONE : COLOUR_YELLOW), state,
           terminal_colour(stdout, COLOUR_NONE), json_get_int(save, "Files", 0),
           units_size(json_get_int(save, "Bytes", 0)).text, printable);
}

static void print_saves(const json_t *saves, const char *uri)
{
    if (json_array_size(saves) == 0) {
        log_info("%s has no saves", uri_display(uri));
        return;
    }
    printf("%4s  %-19s  %-10s  %5s  %10s  %s\n", "SAVE", "TIME", "STATE", "FILES", "SIZE", "NOTE");
    size_t i;
    const json_t *save;
    json_array_foreach(saves, i, save) {
        print_save(save);
    }
}

int cmd_checkpoints(int argc, char **argv)
{
    bool json = false;
    const struct cli_option options[] = {{"json", .help = "print the list as JSON", .flag = &json},
                                         {0}};
    const struct cli_syntax syntax = {
        .command = "checkpoints",
        .usage = "[OPTION...] NAME|URI",
        .about = "Lists the saves that are kept of a job, or in a prefix, newest first.\n"
                 "A restore gives the newest whole one, unless --save names another.",
        .examples = "spotter checkpoints baseline\nspotter checkpoints --json s3://bucket/run-7",
        .options = options,
        .min_operands = 1,
        .max_operands = 1,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int exit_code;
    if (!cli_parse(&syntax, argc, argv, &operands, &exit_code)) {
        return exit_code;
    }
    SCOPED(freep) char *uri = NULL;
    struct error err;
    if (!target_find_checkpoints(operands.items[0], TARGET_USE_ITS_STORE, &uri, &err)) {
        return cli_refuse(&err);
    }
    struct progress progress;
    progress_init(&progress, TIMEOUT_MS);
    SCOPED_JSON json_t *list = NULL;
    if (!save_list_read(uri, &progress, &list, &err)) {
        return cli_fail(&err);
    }
    if (json) {
        printer_json(TAKE(list));
    } else {
        print_saves(json_object_get(list, "Saves"), uri);
    }
    return EXIT_SUCCESS;
}
