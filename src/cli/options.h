/* options: parses and explains a command's flags, from one table. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/strv.h"

/* A wrong call. Nothing was started. */
enum { EXIT_USAGE = 2 };

/* A flag sets whichever one of the pointers it has. */
struct cli_option {
    const char *name;
    char letter;
    const char *value; /* what help calls the value; NULL if it takes none */
    const char *help;
    bool *flag;
    const char **text;
    struct strv *list; /* may be repeated */
    int64_t *time_ms;
    int64_t *bytes;
    int64_t *number; /* not negative */
};

/* Rows for every command that mirrors. */
// clang-format off
#define SAVE_OPTIONS(keep, gap_ms)                                                                 \
    {"keep", 0, "N", "how many whole saves to keep (default: 3)", .text = &(keep)},                \
    {"save-gap", 0, "TIME", "a rest this long ends a save (default: 10s, or learned)",             \
     .time_ms = &(gap_ms)}
// clang-format on

struct cli_syntax {
    const char *command;              /* "run" */
    const char *usage;                /* what follows it, one form a line */
    const char *about;                /* a paragraph, already broken into lines */
    const char *examples;             /* one a line */
    const struct cli_option *options; /* ends with an all-zero one */
    size_t min_operands;
    size_t max_operands;
    bool operands_end_options; /* all from the first operand on is an operand */
    struct strv *trailing;     /* if set, takes what follows "--", which is then no operand */
    bool *saw_dashes;          /* if set, is told whether "--" ended the options */
};

/* Reads argv from index 1. Returns false if the command is over, because of --help or a mistake
 * that has been reported, and then sets the exit code. */
bool cli_parse(const struct cli_syntax *syntax, int argc, char **argv, struct strv *operands,
               int *ret_exit_code);

/* For --save, which is negative if it was not given. */
bool cli_check_save(int64_t save, struct error *err);

/* Both report the error. They return EXIT_USAGE and EXIT_FAILURE. */
int cli_refuse(const struct error *err);
int cli_fail(const struct error *err);

/* For an internal command that was not called as Spotter calls it. Returns EXIT_USAGE. */
int cli_refuse_internal(const char *name);
