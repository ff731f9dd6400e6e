/* error_line: finds the line that states the error, at the end of any program's output. Pure.
 *
 * It knows no language. Programs tend to end alike: a line that names the error, then details such
 * as a stack, and perhaps a line that says only that they give up. */
#pragma once

#include "base/strv.h"

/* How surely a line states an error. */
enum error_line_grade {
    ERROR_LINE_NONE,
    ERROR_LINE_WEAK,      /* it points to a line of code, or says only that the program gives up */
    ERROR_LINE_COMPLAINT, /* it has a word such as "cannot" */
    ERROR_LINE_LABELLED,  /* as in "Error: ..." or "java.io.IOException: ..." */
    ERROR_LINE_FATAL,     /* as in "panic: ..." or "Check failed: ..." */
};

struct error_line {
    enum error_line_grade grade;
    char *text;         /* with the lines that finish its sentence; NULL if there is none */
    size_t lines_after; /* ordinary ones, which are no part of the error's report */
    bool is_vague;      /* it has few words, or says only that something has failed */
    int stream;         /* left to the caller */
};

void error_line_done(struct error_line *line);

/* `lines` are one stream's last, without blank ones. */
struct error_line error_line_find(const struct strv *lines);

/* The last line, with the given grade. There is none unless it could be a program's own last
 * message, which is no detail, warning or progress. */
struct error_line error_line_last(const struct strv *lines, enum error_line_grade grade);
