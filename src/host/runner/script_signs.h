/* script_signs: reads in a script's output what bears on its saves. Pure. */
#pragma once

#include "base/json.h"
#include "mirror/settle/script_sign.h"
#include "observe/stall/output_progress.h"

/* All zeros to begin with. */
struct script_signs {
    struct output_progress progress;
    int64_t taken_ms;
};

/* Returns a bit for each enum script_sign that this output gives. Of a flood it reads the end. */
unsigned script_signs_add(struct script_signs *signs, int fd, const char *data, size_t len,
                          int64_t wall_ms);

/* Whether the diagnosis, which may be NULL, is that of a script that died while reading a save. */
bool script_signs_failed_to_load(const json_t *diagnosis);
