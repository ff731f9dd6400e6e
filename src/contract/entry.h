/* entry: tells the kinds of entry point apart, and builds the command that starts each from the
 * code folder. Pure. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

enum entry_kind {
    ENTRY_COMMAND, /* a shell script or any other program; nothing is installed */
    ENTRY_PACKAGE, /* a module of the package that setup.py installs */
    ENTRY_SCRIPT,  /* a Python file */
};

enum entry_kind entry_kind_of(const char *name, bool has_setup_py);

/* The name without ".py". */
char *entry_module(const char *name);

void entry_add_python(struct strv *argv, enum entry_kind kind, const char *python,
                      const char *name);

/* `head` is the start of the file. Its #! line is followed here rather than by the kernel, so the
 * file need not be executable; a text without one goes to /bin/sh. */
void entry_add_command(struct strv *argv, const char *name, const char *head);

/* Refuses what is neither a program nor text. A script may carry any bytes after its first line. */
bool entry_check_head(const struct buf *head, struct error *err);

/* The number of the first line that ends in CRLF, or in a text without LF in CR; 0 if none does. */
size_t entry_first_cr_line(const char *head);

/* Whether a script starts with a byte order mark or with such a line, which no shell can read. */
bool entry_is_windows_text(const char *head);
void entry_add_unix_text(struct buf *out, const struct buf *text);
