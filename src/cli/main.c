#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/own_secrets.h"
#include "base/path.h"
#include "base/str.h"
#include "cli/commands.h"
#include "cli/help_variables.h"
#include "cli/options.h"
#include "cli/sdk_hook.h"
#include "sys/static_libc.h"

static const struct command {
    const char *name;
    const char *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
#define COMMAND(name, summary) {#name, summary, cmd_##name},
#include "cli/commands.def"
#undef COMMAND
    {0},
};

static void print_help(FILE *out)
{
    fputs("Spotter runs SageMaker training jobs on your own machines.\n\n"
          "Usage: spotter COMMAND [OPTION...] [ARG...]\n\nCommands:\n",
          out);
    for (const struct command *command = commands; command->name; command++) {
        if (command->summary) {
            fprintf(out, "  %-11s  %s\n", command->name, command->summary);
        }
    }
    fputs("\nExamples:\n"
          "  spotter run --input ./data --param epochs=10 train.py\n"
          "  spotter run --help\n"
          "  spotter help variables\n",
          out);
}

static const struct command *find_command(const char *word)
{
    for (const struct command *command = commands; command->name; command++) {
        if (str_eq(command->summary ? word : str_after(word, "_"), command->name)) {
            return command;
        }
    }
    return NULL;
}

static int refuse_command(const char *word)
{
    SCOPED(strv_done) struct strv names = {0};
    strv_add(&names, "help");
    for (const struct command *command = commands; command->name; command++) {
        if (command->summary) {
            strv_add(&names, command->name);
        }
    }
    const char *closest = str_closest(word, (const char *const *)names.items);
    if (str_ends(word, ".py") || str_ends(word, ".sh")) {
        log_error("there is no command '%s'; did you mean 'spotter run %s'?", word, word);
    } else if (closest) {
        log_error("there is no command '%s'; did you mean '%s'?", word, closest);
    } else {
        log_error("there is no command '%s'; see 'spotter --help'", word);
    }
    return EXIT_USAGE;
}

/* Undoes what a parent may have left behind. */
static void prepare_process(void)
{
    /* With a standard descriptor closed, the next file opened would take its place. */
    for (int fd = 0; fd <= 2; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) {
            exit(EXIT_FAILURE);
        }
    }
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static int dispatch(int argc, char **argv)
{
    bool help = str_eq(argv[0], "help") || str_eq(argv[0], "--help") || str_eq(argv[0], "-h");
    if (help && argc == 1) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (help && str_eq(argv[1], "variables")) {
        help_variables_print();
        return EXIT_SUCCESS;
    }
    if (str_eq(argv[0], "--version")) {
        puts("spotter " SPOTTER_VERSION);
        return EXIT_SUCCESS;
    }
    const char *word = argv[help];
    const struct command *command = find_command(word);
    if (!command) {
        return refuse_command(word);
    }
    return help ? command->run(2, (char *[]){argv[1], "--help", NULL}) : command->run(argc, argv);
}

int main(int argc, char **argv)
{
    prepare_process();
    static_libc_prepare();
    sdk_hook_forget();
    own_secrets_learn_words(environ);
    own_secrets_learn_words(argv);
    bool internal = argc > 1 && argv[1][0] == '_';
    if (argc > 0 && str_eq(path_base(argv[0]), "train") && !internal) {
        argv[0] = "train";
        return dispatch(argc, argv);
    }
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    return dispatch(argc - 1, argv + 1);
}
