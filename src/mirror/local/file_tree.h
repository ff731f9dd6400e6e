/* file_tree: records what we know of the mirrored folder, beside what the last commit says. No I/O.
 * A node exists for each path that is in the folder, or that was and is still in the commit. */
#pragma once

#include "base/vec.h"
#include "formats/checkpoint.h"
#include "mirror/naming/frameworks.h"
#include "mirror/remote/manifest.h"

/* Tells one version of a file from the next. */
struct file_version {
    uint64_t inode;
    int64_t size;
    int64_t mtime_ns;
    int64_t ctime_ns;
};

bool file_version_equal(const struct file_version *a, const struct file_version *b);

/* What lstat says. */
struct file_status {
    enum entry_type type; /* ENTRY_NONE: it is gone */
    uint32_t mode;
    struct file_version stamp;
};

enum verdict { VERDICT_WAIT, VERDICT_COMMIT, VERDICT_ASIDE };

struct node {
    struct node *parent;
    struct node *first; /* child; growing files come last */
    struct node *last;
    struct node *previous;
    struct node *next;

    struct file_status seen;
    char *target;  /* a link's, or the save that a pointer file names */
    char *problem; /* why it cannot be read or stored */

    const struct entry *stored;       /* in the last commit, whoever wrote it; or NULL */
    struct file_version held_version; /* of the version that we committed or restored */
    uint32_t held_files;              /* below a folder, growing ones aside */
    uint32_t slot;                    /* 1 + its place among the pending nodes; 0 if it is not */
    uint32_t scan;                    /* the scanner's */
    int64_t ended_ns;                 /* its time when a writer was last seen to be done with it */
    int64_t ended_size;
    int64_t gap_ns; /* from the write before that one; 0 if there was none */

    /* While it is pending: */
    int64_t since_ms;
    int64_t changed_ms;
    int64_t grew_ms;    /* when it last gained as much as a save does, or went on after a pause */
    int64_t grown_size; /* its size then */
    uint16_t rewrites;  /* versions of it, or of its series, that went by uncommitted */
    enum checkpoint_verdict format;
    bool probed : 1;    /* `format` and `writing` are about the version in `seen` */
    bool writing : 1;   /* someone has it open for writing */
    bool unclosed : 1;  /* events showed a write and then no close */
    bool renamed : 1;   /* it arrived by rename, and so complete */
    bool doubted : 1;   /* a dying process may have cut it short */
    bool set_aside : 1; /* this version is in the store, outside any commit */

    bool held : 1;      /* the folder has had the version in `stored` */
    bool foreign : 1;   /* but another host, or another number of them, wrote that */
    bool inherited : 1; /* it was another number of them */
    bool counted : 1;   /* in the `held_files` of its parents */
    bool outdated : 1;  /* it is unchanged since we held it, but the store has moved on */
    bool temporary : 1; /* by its own name or a parent's */
    uint8_t frameworks; /* a file's from frameworks_of_data; a folder's, those of its files */
    uint32_t serial;
    enum growth growth;

    /* What settle decided. */
    enum verdict verdict;
    const char *reason; /* for not committing; a constant, to follow the name */
    uint32_t judged;    /* the rest is settle's own */
    uint8_t marks;

    char path[];
};

struct nodes {
    struct node **items;
    size_t len;
    size_t capacity;
};

struct file_tree {
    struct manifest *manifest; /* NULL if there are no commits, only uploads */
    struct node *root;
    struct map nodes;     /* by path */
    struct nodes pending; /* those that differ from the last commit */
    struct map pointers;  /* the nodes with a target */
    struct map series;    /* by shape: files that were deleted before they could be committed */
    int64_t died_ms;      /* when its writers ended abnormally; NEVER_MS if not known to have */
    uint32_t judgement;   /* settle's */
    size_t host; /* this one, of `hosts` that share the prefix; both 0 for a single writer */
    size_t hosts;
    const char *skipped_suffix; /* of names that get no node, or NULL */
    bool is_silent;             /* it is one of several, and has saved nothing yet */
    bool is_paced;              /* its next save waits for the others' uploads */
};

void file_tree_init(struct file_tree *folder, struct manifest *manifest);
void file_tree_done(struct file_tree *folder);

struct node *file_tree_find(const struct file_tree *folder, const char *path);
struct node *file_tree_child(const struct file_tree *folder, const struct node *parent,
                             const char *name);

/* The node that a link or pointer file names, or NULL. */
struct node *file_tree_resolve(const struct file_tree *folder, const struct node *pointer);

/* Adds the node and its parents, as gone, where they are missing. */
struct node *file_tree_ensure(struct file_tree *folder, const char *path);

/* Records what is there now. If that is news, it happened at `changed_ms`, and the result is true.
 * What is not a folder has nothing below it. */
bool file_tree_observe(struct file_tree *folder, struct node *node, const struct file_status *seen,
                       int64_t changed_ms);

/* Writers have finished the file `count` times since the last call. */
void file_tree_note_writes(struct node *node, int count);

/* Takes over `target`, which may be NULL. */
void file_tree_set_target(struct file_tree *folder, struct node *node, char *target);

/* NULL clears it. */
void file_tree_set_problem(struct file_tree *folder, struct node *node, const char *problem,
                           int64_t now_ms);

/* The manifest now has the node's version `stamp`; or, for NULL, no longer has the node. */
void file_tree_hold(struct file_tree *folder, struct node *node, const struct file_version *stamp,
                    int64_t now_ms);

/* Frees the nodes that are neither in the folder nor held. Nothing else frees one. */
void file_tree_sweep(struct file_tree *folder);

const char *node_name(const struct node *node);

/* A regular file that is part of a save: present, and not a growing one. */
bool node_is_data(const struct node *node);

/* Such a file, or a link. */
bool node_is_member(const struct node *node);

/* Whether this host is the one to write files like `old`, given that it writes those of `rank`, as
 * in save_name_named_rank. */
bool node_is_ours(const struct node *old, long rank);

/* Gone from the folder, which held it, and still in the commit. */
bool node_is_removal(const struct node *node);

/* Of a pending node: whether it has content that the store lacks. */
bool node_is_late(const struct node *node);

/* Of a probed file: whether its format, or that of its last version, shows it cut short. */
bool node_is_torn(const struct node *node);

/* Whether only its size speaks against it: it is of no known format, and smaller than it was. */
bool node_has_shrunk(const struct node *node);
