/* save_files: holds the files that one save has written, and compares their shape with that of
 * earlier saves. Pure. */
#pragma once

#include "base/map.h"
#include "base/vec.h"
#include "mirror/local/file_content.h"
#include "mirror/naming/frameworks.h"
#include "mirror/naming/save_name.h"

struct save_file {
    struct save_name name;
    struct framework_signs signs;
    int64_t size;
    int64_t began_ms;
    int64_t ended_ms;
    int64_t stopped_size; /* 1 + its size when a signal found it open; else 0 */
    int64_t mark;         /* see save_count.h */
    uint64_t path_hash;
    uint32_t order;    /* in which the save first wrote it */
    uint32_t rewrites; /* within the save */
    enum proof proof;
    bool is_open;
    bool was_seen_open;
    bool is_gone;     /* it has been deleted since */
    bool is_captured; /* this version is in the save's last capture */
    bool replaces;    /* it took the place of an earlier file of its path */
};

/* All zeros is an empty set. */
struct save_files {
    struct map by_path;
    uint32_t next_order;
    int64_t bytes;
};

void save_files_done(struct save_files *files);
struct save_file *save_files_find(const struct save_files *files, const char *path);

/* Returns the path's file, which is added, empty, if it is not there. */
struct save_file *save_files_add(struct save_files *files, const char *path, bool is_first_host);

/* Adds a copy of a file of another set, in the place of any that has its path. */
struct save_file *save_files_put(struct save_files *files, const char *path,
                                 const struct save_file *other);

/* Moves the files from `first_order` on, in that order. */
void save_files_move(struct save_files *files, uint32_t first_order, struct save_files *to);

/* Whether a file has changed since the save was last captured. */
bool save_files_have_news(const struct save_files *files);
void save_files_resize(struct save_files *files, struct save_file *file, int64_t size);
void save_files_remove(struct save_files *files, const char *path);

/* The files of a save whose paths differ only in their numbers. */
struct family {
    uint64_t id;
    uint32_t count;
    uint32_t order; /* of its first file */
    int64_t bytes;
    bool is_proven; /* all its files are whole by their format */
    bool is_closed; /* they are that, or closed zips */
    char name[46];  /* the start of one of their names, for messages */
};

/* The set of paths that a save wrote, less their numbers. All zeros is an empty one. */
struct shape {
    VEC(struct family) families; /* by id */
    uint64_t last_path_hash;     /* of the file that was written last */
    uint64_t last_family;
    int64_t bytes;
};

void shape_done(struct shape *shape);

/* The shape of the files from `first_order` on. A file that the save wrote twice counts as two
 * families, so that the save is not taken for whole between the two writes. */
struct shape shape_of(const struct save_files *files, uint32_t first_order);

struct family *shape_find(const struct shape *shape, uint64_t family);
bool shape_equal(const struct shape *a, const struct shape *b);

/* If a writer of `whole` could have stopped at `part`, returns a family that it had yet to finish.
 * Files that come before all of `part`, such as the settings that a script writes once, are not
 * missed. */
const struct family *shape_find_missing(const struct shape *part, const struct shape *whole);

/* Takes one file of the family out. */
void shape_drop(struct shape *shape, uint64_t family);
