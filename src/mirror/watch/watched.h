/* watched: keeps the mirrored folder in view. It scans, looks into the files that have changed, and
 * passes on to settle.h what it finds. One thread at a time uses it. */
#pragma once

#include "mirror/local/scan.h"
#include "mirror/local/snapshot.h"
#include "mirror/local/sync_state.h"
#include "mirror/settle/settle.h"
#include "sys/proctree.h"

struct watched {
    /* Whoever makes it sets these. */
    char *label;
    char *named_dir; /* the checkpoint folder, which the state's place may stand in for */
    char *state_dir;
    const char *skipped_suffix;
    bool has_saves; /* if not, each of its files is stored by itself */
    int64_t save_gap_ms;
    size_t host;
    size_t hosts;
    struct sync_state state;
    const struct file_ids *cut; /* open in a process that was killed; may be NULL */

    char *dir;  /* the one that is mirrored */
    char *name; /* of that, for its saves; see struct save */
    struct file_tree tree;
    struct scanner *scanner;
    struct guard *guard;
    struct settle settle;
    int64_t retry_ms; /* when to look again at files that have a problem */
    bool has_warned_of_leases;
    bool has_warned_of_open_file;

    /* A lease that holds a restless writer at the start of its next save. */
    struct snapshot *gate;
    char *gate_path;
};

void watched_done(struct watched *folder);

/* The path of the state's place. */
char *watched_locate(const struct watched *folder);

/* Forgets all that it knew of the files, and scans the state's place. It looks into none yet. */
void watched_survey(struct watched *folder, enum scan_effort effort);

/* Looks into the files that the last scans have touched, as if at `now_ms`. */
void watched_look(struct watched *folder, int64_t now_ms);

/* Gives the gate, if that is this file's. */
bool watched_open(struct watched *folder, const struct node *node, struct snapshot **ret_snapshot,
                  struct error *err);

/* Tries to set the gate on the first file of the open save. */
void watched_close_gate(struct watched *folder);
void watched_open_gate(struct watched *folder);

/* Whether the file has the entry's content. It may have to read all of it. */
bool watched_has_content(struct watched *folder, const struct node *node,
                         const struct entry *entry);

/* A pending node that cannot be read or stored, or NULL. */
const struct node *watched_find_problem(const struct watched *folder);

/* "NAME WHAT", for a message. */
char *watched_describe(const struct watched *folder, const char *path, const char *what);
