/* scan: keeps a struct file_tree up to date with the disk, at a cost that follows what changed.
 * Events say where to look, and a full scan on a timer finds what they miss. No link is
 * followed. */
#pragma once

#include <sys/stat.h>

#include "mirror/local/file_tree.h"

struct scanner;

/* Reads nothing yet. `label` and `folder` must outlive it. */
struct scanner *scanner_new(const char *dir, const char *label, struct file_tree *folder);
void scanner_free(struct scanner *scanner);

enum scan_effort {
    SCAN_DUE,   /* events, and everything if it is time for that */
    SCAN_FRESH, /* whatever it takes to be up to date */
    SCAN_LAST,  /* everything, and stop watching */
};

/* What cannot be read becomes a node's problem. */
void scanner_refresh(struct scanner *scanner, enum scan_effort effort);

/* Records a regular file's version that was found between two refreshes, with the save that it
 * names if it is a pointer: the next refresh will see no change. Returns whether it is news. */
bool scanner_observe(struct scanner *scanner, struct node *node, const struct file_status *seen);

/* The folder, as of the last refresh; -1 while it is missing. */
int scanner_root(const struct scanner *scanner);

/* For poll: readable when there is news; or -1. */
int scanner_events(const struct scanner *scanner);

/* When the next refresh is due, events or not. */
int64_t scanner_due_ms(const struct scanner *scanner);

struct file_status scan_describe(const struct stat *st);
