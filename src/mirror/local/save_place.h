/* save_place: finds where a script saves if it leaves its checkpoint folder unused, and says which
 * files there are saves. docs/reference/checkpoints.md has the rules. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/map.h"
#include "base/strv.h"

/* All zeros is the checkpoint folder itself, with all that is in it. */
struct save_place {
    char *folder;         /* below the job's /opt/ml: "code/outputs", or "." */
    struct strv patterns; /* with "#" for numbers; if there are any, only paths below them count */
    int64_t since_ns;     /* files that have not changed since are the script's code */
};

void save_place_done(struct save_place *place);
void save_place_copy(struct save_place *place, const struct save_place *other);

/* Whether a path in the folder is mirrored. Pure. */
bool save_place_takes(const struct save_place *place, const char *path, const struct stat *st);

/* The folder beside the code that holds `path`, both below /opt/ml. For a file that lies directly
 * beside the code, its name is a star. Pure. */
char *save_place_top(const char *path);

/* Widens the place, if need be, so that it takes `path`, which is below /opt/ml. Returns whether
 * its folder has changed. Pure. */
bool save_place_add(struct save_place *place, const char *path);

/* Sets the patterns of a place whose folder holds more than saves, from a restored path. Pure. */
void save_place_recall(struct save_place *place, const char *path);

/* All zeros before the first search, but for what its owner sets. */
struct save_search {
    struct map seen;    /* by pattern: the time of the first file of a save's format */
    struct strv own;    /* the mirror's own folders, which are not searched */
    int64_t started_ns; /* when the script started, by clock_file_ns */
    int64_t trained_ns; /* when it had shown progress for a while; or 0 */
};

/* How much a file has to look like a save. */
enum save_likeness {
    SAVE_NAMED,    /* it is likely, its path says "checkpoint", and no other upload takes it */
    SAVE_LIKELY,   /* enough to mirror it unasked */
    SAVE_POSSIBLE, /* enough to ask the user */
};

void save_search_done(struct save_search *search);

/* Looks below `base` for a file of a save that `place` does not take, written since the script
 * started and since `since_ns`. Returns its path there, or NULL. */
char *save_search_run(struct save_search *search, const char *base, const struct save_place *place,
                      int64_t since_ns, enum save_likeness likeness);

/* How the script uses its checkpoint folder: INT64_MAX if a file there may be a save, and 0 if it
 * is empty. If it has only logs and settings, this is when the last of the settings was written. */
int64_t save_search_last_use(const char *dir);
