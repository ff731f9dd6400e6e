/* kept: holds the files that an attempt has left on this machine, so that the next one need not
 * fetch them. They are only a cache: a restore takes one if it is the version that a save names,
 * and fetches it otherwise. docs/internals/formats.md describes the folder. */
#pragma once

#include "mirror/local/file_tree.h"

struct kept_file {
    int64_t number;              /* its name in the folder */
    struct file_version version; /* as it was put there */
    int64_t host;                /* these two are those of its entry */
    int64_t batch;
    bool is_sure; /* it was that entry's version then, which takes no checksum to confirm */
};

/* What the saves of a run will be once its writer has sent all that it has captured. */
struct forecast {
    uint32_t run;   /* its id; 0 if there is no forecast */
    int64_t serial; /* of its last part, which is whole */
    char *folder;   /* as in save_place.h */
    int64_t pause_ms;
    struct manifest changes; /* since its last whole save that is known to be committed */
};

/* All zeros is an empty one. */
struct kept {
    char *dir;
    struct map files; /* struct kept_file, by path */
    struct forecast forecast;
};

void kept_done(struct kept *kept);

/* The path of a file in the folder. */
char *kept_locate(const struct kept *kept, int64_t number);

/* Records the file `number`, which has just been put there, as the entry's version of `path`. */
void kept_add(struct kept *kept, const char *path, int64_t number, const struct entry *entry,
              bool is_sure);

/* The record comes last, and makes the files count. */
bool kept_write(const struct kept *kept, struct error *err);
bool kept_exists(const char *dir);

/* Leaves `kept` empty if the record is missing, damaged or of a newer format. */
void kept_read(struct kept *kept, const char *dir);
bool kept_parse(struct kept *kept, const char *text, size_t len, struct error *err);

/* Whether the entry's version is there, as far as can be told without reading it. */
bool kept_is_sure(const struct kept *kept, const char *path, const struct entry *entry);

/* Moves the entry's version to `to`, if it is there. Unless that is sure, its checksum decides.
 * Any thread may call this. */
bool kept_take(const struct kept *kept, const char *path, const struct entry *entry,
               const char *to);
