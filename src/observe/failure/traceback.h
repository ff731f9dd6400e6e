/* traceback: reads one process's Python tracebacks and faulthandler dumps, line by line. Pure. */
#pragma once

#include "observe/failure/exception_chain.h"
#include "observe/text/word_search.h"

/* All zeros to begin with. */
struct traceback {
    enum { TRACEBACK_IDLE, TRACEBACK_FRAMES, TRACEBACK_MESSAGE, TRACEBACK_DUMP } state;
    struct fault *fault; /* the one being read */
    struct exception_chain chain;
    enum exception_chain_joint joint; /* announced for the next block */
    bool ignored;                     /* Python has said that it ignores the next exception */
    size_t column;                    /* where an exception's name would start */
    bool prefixed;                    /* something other than spaces comes before that */
    bool has_frames;                  /* this block does */
    bool message_over;                /* a line has come that did not continue the message */
    bool after_quoted_frame;
    bool in_current_thread;
    bool announced_fatal; /* a library has said that the next exception ends the program */
    bool open_message;    /* the message's first line leads into more */
    bool introduced;      /* its last line leads into what comes next, as a colon or a rule does */
    int message_lines;    /* after the first */
    size_t width;         /* of its box, at which the message is wrapped too; or 0 */
    size_t last_width;    /* of the message's last line */
    struct buf boxed_path;
    int strays; /* lines since the last one that was surely part of it */
};

void traceback_add_words(struct word_search *search);

/* Whether the line starts another one, so that this one must be finished first. */
bool traceback_is_ended_by(const struct traceback *traceback, const char *line);

/* Returns whether the line is surely part of a traceback. */
bool traceback_read(struct traceback *traceback, const char *line, char *const *code_dirs);

/* For a line that means nothing else. Returns whether it belongs to the exception's message. */
bool traceback_read_more(struct traceback *traceback, const char *line);

/* Gives up the fault, or NULL if there is no whole one, and starts afresh. */
struct fault *traceback_finish(struct traceback *traceback, char *const *code_dirs);
