/* scan: keeps a struct file_tree up to date with the disk, at a cost that follows what changed.
 * Events say where to look, and a full scan on a timer finds what they miss. A link is followed
 * only if it leads out of the folder to another of the job's own files. */
#pragma once

#include <sys/stat.h>

#include "mirror/local/file_tree.h"
#include "mirror/local/own_files.h"
#include "mirror/local/save_place.h"

/* All of it must outlive the scanner. */
struct scanner_options {
    const char *dir;
    const char *label;
    const char *skipped_suffix;     /* of names that get no node, or NULL */
    const struct save_place *place; /* or NULL for all that is there */
    const struct own_files *own;    /* or NULL to follow no link */
    bool needs_every_event;         /* it watches even an empty folder, which costs 10 ms to undo */
};

struct scanner;

/* Reads nothing yet. `tree` must outlive it. */
struct scanner *scanner_new(const struct scanner_options *options, struct file_tree *tree);
void scanner_free(struct scanner *scanner);

enum scan_effort {
    SCAN_DUE,   /* events, and everything if it is time for that */
    SCAN_FRESH, /* whatever it takes to be up to date */
    SCAN_NOW,   /* everything, as if it were time for that */
    SCAN_ALL,   /* everything, without beginning to watch */
};

/* What cannot be read becomes a node's problem. */
void scanner_refresh(struct scanner *scanner, enum scan_effort effort);

/* The files that writers were seen to finish, in order and as often as they were. Empty the list
 * before file_tree_sweep. */
struct nodes *scanner_finished(struct scanner *scanner);

/* The folder, as of the last refresh; -1 while it is missing. */
int scanner_root(const struct scanner *scanner);

/* For poll: readable when there is news; or -1. */
int scanner_events(const struct scanner *scanner);

/* Whether events have come since the last refresh. */
bool scanner_has_news(const struct scanner *scanner);

/* Whether some writes raise no event. */
bool scanner_is_polling(const struct scanner *scanner);

/* When the next refresh is due, events or not. */
int64_t scanner_due_ms(const struct scanner *scanner);

/* Opens the folder that holds a file, following no link: that of `source` if it is not NULL, else
 * that of `path` below `root`. */
bool scan_open_parent(int root, const char *path, const char *source, int *ret_fd,
                      struct error *err);

struct file_status scan_describe(const struct stat *st);
