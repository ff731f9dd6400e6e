/* parts_complete: decides whether the parts that hosts have offered make up a whole save. Pure.
 * docs/checkpoints-hosts.md explains the rules. */
#pragma once

#include "mirror/multihost/save_index.h"

/* Sets is_due[i] for each of the save's parts that can be committed. Gives the others their `reason
 * for waiting`, and marks the seats that they wait for. */
void parts_complete_judge(const struct save_index *index, const struct save *save, bool *is_due);
