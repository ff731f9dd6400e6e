#include "cli/options.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"

enum {
    OPERAND = 1, /* what getopt returns for one, when it is asked to keep the order */
    FIRST_LONG = 256,
    HELP_COLUMN = 30,
};

static const struct cli_option help_option = {"help", 'h', .help = "show this help"};

/* The command's options and --help, in the forms that getopt wants. */
struct tables {
    VEC(const struct cli_option *) options;
    VEC(struct option) longs;
    struct buf shorts;
};

static void tables_add(struct tables *tables, const struct cli_option *option)
{
    int code = option->letter ?: FIRST_LONG + (int)tables->options.len;
    VEC_PUSH(&tables->longs, (struct option){option->name, option->value != NULL, NULL, code});
    VEC_PUSH(&tables->options, option);
    if (option->letter) {
        buf_printf(&tables->shorts, "%c%s", option->letter, option->value ? ":" : "");
    }
}

static void tables_init(struct tables *tables, const struct cli_syntax *syntax)
{
    buf_add_str(&tables->shorts, syntax->operands_end_options ? "+:" : "-:");
    for (const struct cli_option *option = syntax->options; option && option->name; option++) {
        tables_add(tables, option);
    }
    tables_add(tables, &help_option);
    VEC_PUSH(&tables->longs, (struct option){0});
}

static void tables_done(struct tables *tables)
{
    free(tables->options.items);
    free(tables->longs.items);
    buf_done(&tables->shorts);
}

static const struct cli_option *tables_find(const struct tables *tables, int code)
{
    for (size_t i = 0; i < tables->options.len; i++) {
        if (tables->longs.items[i].val == code) {
            return tables->options.items[i];
        }
    }
    return NULL;
}

static void print_help(const struct cli_syntax *syntax, const struct tables *tables)
{
    SCOPED(strv_done) struct strv forms = {0};
    strv_split(&forms, syntax->usage, "\n");
    for (size_t i = 0; i < forms.len; i++) {
        printf("%s spotter %s %s\n", i == 0 ? "Usage:" : "      ", syntax->command, forms.items[i]);
    }
    printf("\n%s\n\nOptions:\n", syntax->about);
    VEC_EACH(item, &tables->options) {
        const struct cli_option *option = *item;
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width += printf("--%s %s", option->name, option->value ?: "");
        printf("%*s%s\n", MAX(HELP_COLUMN - width, 1), "", option->help);
    }
    SCOPED(strv_done) struct strv examples = {0};
    strv_split(&examples, syntax->examples, "\n");
    puts("\nExamples:");
    VEC_EACH(example, &examples) {
        printf("  %s\n", *example);
    }
}

static bool assign(const struct cli_option *option, const char *value, struct error *err)
{
    if (option->flag) {
        *option->flag = true;
    } else if (option->text) {
        *option->text = value;
    } else if (option->list) {
        strv_add(option->list, value);
    } else if (option->time_ms) {
        return units_parse_time(value, option->time_ms, err);
    } else if (option->bytes) {
        return units_parse_size(value, option->bytes, err);
    } else if (!str_to_int(value, 0, INT32_MAX, option->number)) {
        return error_set(err, ERROR_INVALID, "'%s' is not a whole number from 0 up", value);
    }
    return true;
}

static bool refuse_option(const struct cli_syntax *syntax, const struct tables *tables,
                          const char *word, struct error *err)
{
    const struct cli_option *known = tables_find(tables, optopt);
    if (known && known->value) {
        return error_set(err, ERROR_INVALID, "--%s needs a value: --%s %s", known->name,
                         known->name, known->value);
    }
    if (known) {
        return error_set(err, ERROR_INVALID, "--%s takes no value", known->name);
    }
    SCOPED(freep)
    char *typed = optopt ? xasprintf("-%c", optopt) : xstrndup(word, strcspn(word, "="));
    SCOPED(strv_done) struct strv names = {0};
    for (const struct option *option = tables->longs.items; option->name; option++) {
        strv_add(&names, option->name);
    }
    const char *closest = str_closest(typed + strspn(typed, "-"), (const char *const *)names.items);
    error_set(err, ERROR_INVALID, "%s has no option %s", syntax->command, typed);
    return closest ? error_hint(err, "did you mean --%s?", closest)
                   : error_hint(err, "see 'spotter %s --help'", syntax->command);
}

static bool check_operands(const struct cli_syntax *syntax, const struct strv *operands,
                           struct error *err)
{
    if (operands->len < syntax->min_operands) {
        error_set(err, ERROR_INVALID, "an argument is missing");
    } else if (operands->len > syntax->max_operands) {
        error_set(err, ERROR_INVALID, "'%s' is one argument too many",
                  operands->items[syntax->max_operands]);
    } else {
        return true;
    }
    return error_hint(err, "usage: spotter %s %.*s", syntax->command,
                      (int)strcspn(syntax->usage, "\n"), syntax->usage);
}

/* Only a warning, since a job's script may want such an argument. */
static void warn_of_crlf(char **argv)
{
    for (; *argv; argv++) {
        if (str_ends(*argv, "\r")) {
            log_warning("the argument '%.*s' ends in a carriage return; if it comes from a script "
                        "with CRLF line ends, convert that with dos2unix",
                        (int)strlen(*argv) - 1, *argv);
            return;
        }
    }
}

bool cli_parse(const struct cli_syntax *syntax, int argc, char **argv, struct strv *operands,
               int *ret_exit_code)
{
    SCOPED(tables_done) struct tables tables = {0};
    tables_init(&tables, syntax);
    struct error err;
    bool ok = true;
    warn_of_crlf(argv);
    optind = 0;
    int taken = 1;
    for (int code; ok && (code = getopt_long(argc, argv, tables.shorts.data, tables.longs.items,
                                             NULL)) > 0;) {
        const struct cli_option *option = tables_find(&tables, code);
        taken = optind;
        if (code == OPERAND) {
            strv_add(operands, optarg);
        } else if (!option) {
            ok = refuse_option(syntax, &tables, argv[optind - 1], &err);
        } else if (option == &help_option) {
            print_help(syntax, &tables);
            *ret_exit_code = EXIT_SUCCESS;
            return false;
        } else {
            ok = assign(option, optarg, &err) || error_wrap(&err, "--%s", option->name);
        }
    }
    if (syntax->saw_dashes) {
        *syntax->saw_dashes = optind > taken;
    }
    strv_extend(syntax->trailing ?: operands, argv + optind);
    if (!ok || !check_operands(syntax, operands, &err)) {
        *ret_exit_code = cli_refuse(&err);
        return false;
    }
    return true;
}

bool cli_check_save(int64_t save, struct error *err)
{
    return save != 0 || error_set(err, ERROR_INVALID,
                                  "--save takes a number from 1 that 'spotter checkpoints' lists");
}

int cli_refuse(const struct error *err)
{
    log_error("%s", err->text);
    return EXIT_USAGE;
}

int cli_fail(const struct error *err)
{
    log_error("%s", err->text);
    return EXIT_FAILURE;
}

int cli_refuse_internal(const char *name)
{
    log_error("%s is for Spotter's own use; see 'spotter --help'", name);
    return EXIT_USAGE;
}
