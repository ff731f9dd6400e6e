/* proctree: takes a snapshot, from /proc, of the processes below this one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "base/vec.h"

struct proctree_node {
    pid_t pid;
    pid_t parent;      /* 0 for a child of ours */
    char name[32];     /* the last part of argv[0] */
    bool catches_term; /* it has a handler for SIGTERM */
    bool stopped;      /* by a signal */
    bool reads_pipe;   /* its standard input is a pipe */
};

/* Live processes only, each after its parent. */
struct proctree {
    VEC(struct proctree_node) nodes;
};

/* Leaves out each child for which `exclude` is true, with all below it. */
void proctree_scan(struct proctree *tree, bool (*exclude)(pid_t child, void *arg), void *arg);

/* The same for any process: `root` itself, with parent 0, and all below it. */
void proctree_scan_from(struct proctree *tree, pid_t root);

void proctree_done(struct proctree *tree);

/* When any process began, in clock ticks since the boot; 0 if it has ended, and -1 if /proc does
 * not say. With it, a pid that has been used again is not taken for the old one. */
int64_t proctree_start_time(pid_t pid);

/* Identifies a file across mount namespaces and renames. */
struct file_id {
    uint64_t device;
    uint64_t inode;
};

struct file_ids {
    struct file_id *items;
    size_t len;
    size_t capacity;
};

/* Visits each regular file that a process has open for writing. `link` is its path in /proc. */
typedef void proctree_file_visitor(const char *link, const struct stat *st, void *arg);
void proctree_visit_written(pid_t pid, proctree_file_visitor *visit, void *arg);

/* Adds the files that they have open for writing. */
void proctree_add_written(const struct proctree *tree, struct file_ids *files);

/* Sends SIGKILL to all. Adds the files that they had open for writing to `cut`, if not NULL. */
void proctree_kill(const struct proctree *tree, struct file_ids *cut);
