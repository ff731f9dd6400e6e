/* relocate: follows a script to the folder in which it saves, if it leaves its checkpoint folder
 * unused, and back if it takes that up after all. It also warns of saves that it does not follow.
 */
#pragma once

#include "mirror/watch/watched.h"

/* All zeros, but for the times in `search`, when the script starts. */
struct relocation {
    int64_t due_ms;
    struct save_search search;
    int64_t strays_due_ms;
    char *suspect; /* what the last look for strays has found */
    char *stray;   /* the file that has been warned of, below /opt/ml; or NULL */
};

void relocation_done(struct relocation *relocation);

/* Searches, unless that is not due, and surveys the folder anew if it has become another. */
void relocate(struct relocation *relocation, struct watched *folder, enum save_likeness likeness,
              int64_t now_ms);

/* These are for a script that has written no save in the mirrored folder. They warn, once, of a
 * file elsewhere that looks like one. The first is for a running script, which may yet move it. */
void relocation_watch_strays(struct relocation *relocation, const struct watched *folder,
                             int64_t now_ms);
void relocation_find_stray(struct relocation *relocation, const struct watched *folder,
                           enum save_likeness likeness);
