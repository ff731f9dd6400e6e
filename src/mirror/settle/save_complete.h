/* save_complete: decides whether a folder holds a complete save, by its framework's marker or by
 * the previous save. Pure: it reads only the nodes. */
#pragma once

#include "mirror/local/file_tree.h"

enum save_state {
    SAVE_UNKNOWN,    /* nothing speaks for or against it */
    SAVE_COMPLETE,   /* its marker is in place */
    SAVE_LIKELY,     /* its marker is in place, but may run ahead of the data */
    SAVE_SUSPECT,    /* more is likely to come, but a script may do otherwise */
    SAVE_INCOMPLETE, /* its framework has not finished */
};

enum save_state save_complete_by_layout(const struct file_tree *folder, const struct node *dir);

/* For a data file that is followed by an index of its own. */
bool save_complete_lacks_index(const struct file_tree *folder, const struct node *file);

/* The nearest folder before `dir` in the same numbered series, with committed files if
 * `committed`, else still on disk; or NULL. */
const struct node *save_complete_previous(const struct node *dir, bool committed);

/* Whether the script has moved on from `dir`, by starting a later folder of its series. */
bool save_complete_has_next(const struct node *dir);

/* Whether `dir` looks like the beginning of what `previous save` holds. */
bool save_complete_is_part_of(const struct node *dir, const struct node *previous);
