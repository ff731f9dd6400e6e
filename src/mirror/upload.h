/* upload: uploads the files of one commit, several at a time. It changes no node. */
#pragma once

#include "mirror/mirror_state.h"

/* A node's next version. */
struct change {
    struct node *node;
    struct entry entry;        /* as the manifest will have it */
    struct file_version stamp; /* of the version that was sent */
    struct snapshot *snapshot; /* if it was captured beforehand */
    char *key;                 /* where a file's bytes go */
    char *problem;             /* why they did not */
    struct strv needs;         /* the shards that it lists, on a shared prefix */
    enum {
        CHANGE_PLANNED,
        CHANGE_SAME,    /* the store has these bytes already */
        CHANGE_SKIPPED, /* it changed or went, and the others can do without it */
    } state;
    bool is_aside;
    bool is_optional;
    bool may_recur; /* a write to its plain key was given up, and may yet be carried out */
};

struct changes {
    struct change *items;
    size_t len;
    size_t capacity;
};

void changes_done(struct changes *changes);

/* Gives the change a new side copy as its key. */
void change_divert(struct change *change, struct mirror_state *mirror);

/* Once it is sent: whether the manifest will differ for it. */
bool change_needs_record(const struct change *change);

/* Sends data, then markers, then pointers. Sets *ret_lost if it fails because a file changed. */
bool upload_changes(struct mirror_state *mirror, struct changes *changes, enum settle_phase phase,
                    struct progress *progress, bool *ret_lost, struct error *err);
