/* tree: walks, copies and removes whole folders. No function here follows a link below the root
 * that it is given. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

enum { TREE_MAX_DEPTH = 200 };

struct tree_entry {
    int dir;          /* the folder that holds it; valid during the call */
    const char *name; /* in that folder */
    const char *path; /* relative to the root */
    struct stat st;
    bool skip; /* set by `visit` to stay out of a folder */
};

typedef bool tree_visitor(struct tree_entry *entry, void *arg, struct error *err);

/* Calls `visit` for everything below `root` in name order, a folder before its content, and
 * `leave` for each folder after it. Either may be NULL. What vanishes meanwhile is passed over. */
bool tree_walk(const char *root, tree_visitor *visit, tree_visitor *leave, void *arg,
               struct error *err);

/* Copies one file, link or empty folder to the same path below `to`, with a file's mode and
 * times, and writable by its owner. Other kinds of file are passed over. */
bool tree_copy_entry(const struct tree_entry *entry, const char *to, struct error *err);

/* Copies the content of `from` into `to`, which is created if need be. */
bool tree_copy(const char *from, const char *to, struct error *err);

/* Removes `root` and all below it, read-only folders too. A missing `root` is no error. */
bool tree_remove(const char *root, struct error *err);

/* The same, but `root` itself stays. */
bool tree_empty(const char *root, struct error *err);

/* Whether anything but folders is below `root`. True if that cannot be told. */
bool tree_has_files(const char *root);
