/* file_tree: records what is in the mirrored folder, and which of it the mirror has taken. No I/O.
 * A node exists for each path that is in the folder, or that was and has yet to leave the store. */
#pragma once

#include "base/vec.h"
#include "mirror/local/file_habit.h"

/* Tells one version of a file from the next. */
struct file_version {
    uint64_t inode;
    int64_t size;
    int64_t mtime_ns;
    int64_t ctime_ns;
};

bool file_version_equal(const struct file_version *a, const struct file_version *b);

/* The same, but for what a rename, a new link or another mode changes. */
bool file_version_same_content(const struct file_version *a, const struct file_version *b);

/* What lstat says. */
struct file_status {
    enum entry_type type; /* ENTRY_NONE: it is gone */
    uint32_t mode;
    struct file_version version;
};

struct node {
    struct node *parent;
    struct node *first; /* child */
    struct node *previous;
    struct node *next;

    struct file_status seen;
    struct file_status held;   /* as it was last captured or restored; ENTRY_NONE if never */
    struct file_version noted; /* the version that `content` and `habit` know of */
    struct file_content content;
    struct file_habit habit;
    char *target;  /* a link's */
    char *source;  /* for a link that is followed: the absolute path of what `seen` describes */
    char *problem; /* why it cannot be read or stored */

    int64_t since_ms;       /* when it became pending */
    int64_t changed_ms;     /* when it last changed */
    int64_t held_ms;        /* when it was last captured */
    int64_t batch;          /* the save that last captured it */
    uint32_t slot;          /* 1 + its place among the pending nodes; 0 if it is not */
    uint32_t scan;          /* the scanner's */
    uint32_t foreseen_look; /* the one that may bring the event of a write that has been counted */
    bool is_touched : 1;
    bool is_unclosed : 1;   /* events showed a write and then no close */
    bool had_event : 1;     /* of a write, since it was last looked at */
    bool is_held_loose : 1; /* the store has it among the files that are part of no save */
    bool is_held_open : 1;  /* the last save has a copy that was made while it was open */
    bool is_companion : 1;  /* it is the journal of a database, and is never stored */

    char path[];
};

struct nodes {
    struct node **items;
    size_t len;
    size_t capacity;
};

struct file_tree {
    struct node *root;
    struct map nodes;     /* by path */
    struct nodes pending; /* those that differ from what is held */
    struct nodes touched; /* those that have changed since file_tree_sweep */
};

void file_tree_init(struct file_tree *tree);
void file_tree_done(struct file_tree *tree);

struct node *file_tree_find(const struct file_tree *tree, const char *path);

/* Adds the node and its parents, as gone, where they are missing. */
struct node *file_tree_ensure(struct file_tree *tree, const char *path);

/* Records what is there now. If that is news, it happened at `changed_ms`, and the result is true.
 * What is not a folder has nothing below it. */
bool file_tree_observe(struct file_tree *tree, struct node *node, const struct file_status *seen,
                       int64_t changed_ms);
void file_tree_touch(struct file_tree *tree, struct node *node);

/* NULL clears it. */
void file_tree_set_problem(struct file_tree *tree, struct node *node, const char *problem,
                           int64_t now_ms);

/* The store has, or is about to get, the node as `status` describes it. */
void file_tree_hold(struct file_tree *tree, struct node *node, const struct file_status *status,
                    int64_t now_ms);

/* Forgets which nodes were touched, and frees those that are neither in the folder nor held. */
void file_tree_sweep(struct file_tree *tree);

/* The absolute path of a node that is, or lies below, a followed link; else NULL. */
char *node_source(const struct node *node);

/* The file's mode, less what the folders above it withhold from the group and from others. */
uint32_t node_access(const struct node *node);

/* A file or link that is there, and belongs to saves. */
bool node_is_member(const struct node *node);
