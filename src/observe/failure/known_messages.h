/* known_messages: knows what the usual messages of Python, PyTorch, launchers, pip and shells mean.
 * Pure. */
#pragma once

#include "observe/failure/fault.h"
#include "observe/text/word_search.h"

/* What a line needs beyond its role and traits; line_faults.c does it. */
enum known_message_kind {
    READ_LINE,      /* the line is the cause */
    READ_FROM_WORD, /* the line from the word onwards is */
    READ_AFTER_WORD,
    READ_NOTHING,   /* noise: neither a fault nor a sign that the program went on */
    READ_EXCEPTION, /* known only as an exception's text */
    READ_COMPLAINT, /* "program: error: ...", whose meaning depends on what came before */
    READ_USAGE,
    READ_SLURM,
    READ_SHELL_NOTICE,
    READ_ENQUEUED,
    READ_TOOLKIT_STATUS,
    READ_LAUNCHER_STATUS,
    READ_RANK_END,
    READ_MPI_HOSTS,
    READ_MPI_SIGNAL,
    READ_MPI_NAME,
    READ_MPI_ABORT,
    READ_TABLE_START,
    READ_TABLE_ROOT,
    READ_TABLE_RANK,
    READ_TABLE_STATUS,
    READ_FORCED_KILL,
    READ_PACKAGE,
    READ_BUILD_START,
    READ_BUILD_END,
    READ_RETRY,
    READ_NO_MATCH,
};

struct known_message {
    const char *word; /* a leading '^' means that no space may come before it in the line */
    enum known_message_kind reading;
    enum fault_role role;
    unsigned traits;
    int code; /* the status that a fatal one leads to */
    const char *hint;
    const char *note; /* for an exception: ends the reason, which is all that an SDK shows */
};

/* `faults` gets the words that can start a fault, and `lines` those of every shape of a line. */
void known_messages_add_words(struct word_search *faults, struct word_search *lines);

/* The first shape that a line, without its indentation, has; or NULL. `ret_word` is its place. */
const struct known_message *known_messages_of_line(const char *text, const char **ret_word);

/* The same for "Type: message". */
const struct known_message *known_messages_of_exception(const char *text);

/* Whether the text tells of a broken connection, which may have been to another host of the job. */
bool known_messages_is_about_a_link(const char *text);

/* The signal that `text` starts with, as "SIGBUS" or "Bus error"; or 0. */
int known_messages_signal(const char *text);

/* A bounded copy without source paths and stock advice. */
char *known_messages_tidy(const char *message);
