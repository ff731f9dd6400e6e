/* quorum: whether the parts that hosts have offered make up a whole save. Pure.
 * docs/checkpoints-hosts.md explains the rules. */
#pragma once

#include "mirror/multihost/save_index.h"

/* Sets is_due[i] for each of the save's parts that can be committed. Gives the others their
 * `holdup`, and marks the seats that they wait for. */
void quorum_judge(const struct lineup *lineup, const struct save *save, bool *is_due);
