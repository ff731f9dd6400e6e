/* settle: decides, from what the looks at a folder have found, when to capture it and which of its
 * changes go into that capture. Pure: it reads and marks the nodes, and is told the time. */
#pragma once

#include "mirror/local/file_tree.h"
#include "mirror/settle/save_tracker.h"

struct settle {
    struct file_tree *tree;
    struct save_tracker tracker;
    /* Files that only some saves have, such as the best model so far, are saves of their own. They
     * stay out of the store until they are whole, and then go with the next whole capture. */
    struct save_tracker occasional;
    struct save_verdict occasional_verdict; /* has evidence if they go with the last verdict */
    struct nodes open;                      /* the files that are open for writing */
    int64_t odometer;                       /* the bytes of all saves' files so far */
    uint32_t looks;                         /* counts the calls of settle_note */
    int64_t removed_ms;
    /* Files of this save, and of later ones, stay in the store until a comparable save is there. */
    int64_t last_real_batch;
    bool has_ended; /* its writers are gone, so a close may have been a death */
};

/* What a look at a file that has been touched has found. */
struct file_look {
    struct node *node;
    struct file_content content;
    bool is_open;
    bool was_cut; /* it was open in a process that was killed */
};

struct file_looks {
    struct file_look *items;
    size_t len;
    size_t capacity;
};

void settle_init(struct settle *settle, struct file_tree *tree, int64_t fixed_gap_ms, size_t host,
                 size_t hosts);
void settle_done(struct settle *settle);

/* Whether a touched node has to be looked at now. */
bool settle_wants_look(const struct node *node);

/* Takes the touched nodes of one refresh. `finished` is as scanner_finished gives it. */
void settle_note(struct settle *settle, struct file_looks *looks, const struct nodes *finished,
                 int64_t now_ms);

/* The node's captured version has not been stored after all. */
void settle_release(struct settle *settle, struct node *node, int64_t now_ms);

/* The tracker that has the path's saves. */
struct save_tracker *settle_tracker_of(struct settle *settle, const char *path);

/* Whether the path is in an open save, or is kept apart from it. */
bool settle_tracks(struct settle *settle, const char *path);
bool settle_is_settled(const struct settle *settle);

/* These are as in save_tracker.h. */
void settle_progress(struct settle *settle, int64_t at_ms);
void settle_trouble(struct settle *settle, int64_t at_ms);
void settle_stop(struct settle *settle, int64_t at_ms, int64_t lead_ms);
void settle_doubt(struct settle *settle);
struct save_verdict settle_end(struct settle *settle, enum save_ending ending, int64_t ended_ms);

/* As save_tracker_judge. It also has deletions captured that follow a whole save. */
struct save_verdict settle_judge(struct settle *settle, int64_t now_ms);

/* Adds the pending nodes that go into the capture. With `takes_all`, that is every member. */
void settle_choose(struct settle *settle, const struct save_verdict *verdict, bool takes_all,
                   int64_t now_ms, struct nodes *chosen);

/* Whether an open file that holds up no save is to be copied into each one. */
bool settle_goes_along(const struct node *node, int64_t now_ms);

/* The caller has done what the verdict says, with the chosen nodes. */
void settle_accept(struct settle *settle, const struct save_verdict *verdict,
                   const struct nodes *chosen, int64_t now_ms);
