/* relocate: follows a script to the folder in which it saves, if it leaves its checkpoint folder
 * unused, and back if it takes that up after all. */
#pragma once

#include "mirror/watch/watched.h"

/* All zeros, but for `started_ns`, when the script starts. */
struct relocation {
    int64_t started_ns; /* by clock_file_ns */
    int64_t trained_ns; /* when the script had shown progress for a while; or 0 */
    int64_t due_ms;
    struct save_search search;
};

void relocation_done(struct relocation *relocation);

/* Searches, unless that is not due, and surveys the folder anew if it has become another. */
void relocate(struct relocation *relocation, struct watched *folder, int64_t now_ms);
