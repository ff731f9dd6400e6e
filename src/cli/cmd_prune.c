#include "base/home.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/printer.h"
#include "cli/table.h"
#include "job/manage/prune.h"
#include "spec/layout.h"

/* Old saves cannot be made again, and a job's trouble may take days to notice. */
#define SAVES_DEFAULT_AGE_MS (7 * DAY_MS)

enum { FATES = PRUNE_IN_USE + 1 };

static const struct {
    const char *name;
    const char *label;
} kinds[PRUNE_KINDS] = {
    [PRUNE_CACHES] = {"Cache", "cached requirements and inputs"},
    [PRUNE_WORKING_FILES] = {"WorkingFiles", "ended jobs' working files"},
    [PRUNE_SAVES] = {"OldSaves", "old saves"},
};

struct tally {
    int64_t bytes[PRUNE_KINDS][FATES];
    json_t *items;
};

static void count(const struct prune_item *item, void *arg)
{
    static const char *const reasons[FATES] = {
        [PRUNE_TOO_NEW] = "TooNew", [PRUNE_IN_USE] = "InUse"};
    struct tally *tally = arg;
    tally->bytes[item->kind][item->fate] += item->bytes;
    json_array_append_new(tally->items,
                          json_pack("{ss ss? so sI ss?}", "Kind", kinds[item->kind].name, "Job",
                                    item->job, "Path", json_text(item->path), "Bytes",
                                    (json_int_t)item->bytes, "KeptAs", reasons[item->fate]));
}

static int64_t total_of(const struct tally *tally, enum prune_fate fate)
{
    int64_t bytes = 0;
    for (size_t kind = 0; kind < PRUNE_KINDS; kind++) {
        bytes += tally->bytes[kind][fate];
    }
    return bytes;
}

static void print_tally(const struct tally *tally, bool is_dry)
{
    const char *const headings[FATES] = {is_dry ? "TO FREE" : "FREED", "TOO NEW", "IN USE"};
    SCOPED(table_done) struct table table = {0};
    table_add_column(&table, "", false);
    for (size_t kind = 0; kind < PRUNE_KINDS; kind++) {
        table_add(&table, COLOUR_NONE, kinds[kind].label);
    }
    for (size_t fate = 0; fate < FATES; fate++) {
        table_add_column(&table, headings[fate], true);
        for (size_t kind = 0; kind < PRUNE_KINDS; kind++) {
            int64_t bytes = tally->bytes[kind][fate];
            table_add(&table, bytes ? COLOUR_NONE : COLOUR_DIM,
                      bytes ? units_size(bytes).text : "-");
        }
    }
    table_print(&table);
}

struct holding {
    const char *name;
    int64_t bytes;
};

static int largest_first(const void *left, const void *right)
{
    int64_t a = ((const struct holding *)left)->bytes;
    int64_t b = ((const struct holding *)right)->bytes;
    return (a < b) - (a > b);
}

/* What stays is mostly models and last saves, which only the user can give up. */
static void print_largest_jobs(struct db *db, const char *home)
{
    enum { SHOWN = 5 };
    SCOPED(strv_done) struct strv names = {0};
    struct error told_already;
    db_names(db, &names, &told_already);
    VEC(struct holding) jobs = {0};
    VEC_EACH(name, &names) {
        SCOPED(freep) char *folder = xasprintf("%s/jobs/%s", home, *name);
        SCOPED(freep) char *stored = xasprintf("%s/" LAYOUT_DEFAULT_BUCKET "/%s", home, *name);
        int64_t bytes = prune_measure(folder) + prune_measure(stored);
        if (bytes >= MIB) {
            VEC_PUSH(&jobs, (struct holding){*name, bytes});
        }
    }
    VEC_SORT(&jobs, largest_first);
    if (jobs.len > 0) {
        puts("The largest jobs, which 'spotter rm NAME' removes with their models and saves:");
    }
    for (size_t i = 0; i < MIN(jobs.len, SHOWN); i++) {
        printf("  %10s  %s\n", units_size(jobs.items[i].bytes).text, jobs.items[i].name);
    }
    free(jobs.items);
}

static void print_report(const struct prune *prune, const struct tally *tally, const char *home)
{
    print_tally(tally, prune->is_dry);
    printf("\n%s %s. %s %s %s.\n", prune->is_dry ? "Would free" : "Freed",
           units_size(total_of(tally, PRUNE_FREED)).text, home,
           prune->is_dry ? "holds" : "still holds", units_size(prune_measure(home)).text);
    if (total_of(tally, PRUNE_TOO_NEW) > 0) {
        puts("To free what is too new as well, pass --older-than 0.");
    }
    if (prune->changed_input_bytes > 0) {
        printf("Scripts added or changed %s among their inputs. To delete that, pass "
               "--changed-inputs.\n",
               units_size(prune->changed_input_bytes).text);
    }
    print_largest_jobs(prune->db, home);
}

int cmd_prune(int argc, char **argv)
{
    int64_t age_ms = -1;
    bool is_dry = false;
    bool changed_inputs = false;
    bool json = false;
    const struct cli_option options[] = {
        {"older-than", 0, "TIME", "only what no job has used for this long", .time_ms = &age_ms},
        {"changed-inputs", .help = "also delete what scripts wrote among their inputs",
         .flag = &changed_inputs},
        {"dry-run", 'n', .help = "only show what would be freed", .flag = &is_dry},
        {"json", .help = "print each thing, with its path, as JSON", .flag = &json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "prune",
        .usage = "[OPTION...]",
        .about =
            "Frees cached requirements and inputs, ended jobs' Python environments and copies of\n"
            "the code, and old saves in the default store. Without --older-than, old saves go\n"
            "only 7 days after their job has ended. Every job keeps its log, metrics, model\n"
            "and last safe save. What is in use, was never stored, or is at a URI that you\n"
            "named is never touched.",
        .examples = "spotter prune --dry-run\nspotter prune --older-than 30d",
        .options = options,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int exit_code;
    if (!cli_parse(&syntax, argc, argv, &operands, &exit_code)) {
        return exit_code;
    }
    SCOPED(db_freep) struct db *db = NULL;
    SCOPED(freep) char *home = NULL;
    struct error err;
    if (!db_open(&db, &err) || !home_path("", &home, &err)) {
        return cli_fail(&err);
    }
    SCOPED_JSON json_t *items = json_array();
    struct tally tally = {.items = items};
    struct prune prune = {db, .is_dry = is_dry, .takes_changed_inputs = changed_inputs,
                          .report = count, .arg = &tally};
    for (size_t kind = 0; kind < PRUNE_KINDS; kind++) {
        int64_t usual_ms = kind == PRUNE_SAVES ? SAVES_DEFAULT_AGE_MS : 0;
        prune.unused_since_ms[kind] = clock_wall_ms() - (age_ms < 0 ? usual_ms : age_ms);
    }
    bool ok = prune_all(&prune);
    if (json) {
        printer_json(json_pack("{sb sI sO}", "DryRun", is_dry, "Bytes",
                               (json_int_t)total_of(&tally, PRUNE_FREED), "Items", items));
    } else {
        print_report(&prune, &tally, home);
    }
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
