/* frameworks: lists how frameworks name and mark their saves. No I/O. Patterns are fnmatch's, with
 * "|" between choices. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Where a restore downloads to, inside the folder, until all is verified. */
#define FRAMEWORKS_RESTORE_DIR ".spotter-restore"

/* A folder of data files that one later file declares complete. */
struct framework {
    const char *framework;
    const char *folder; /* the folder's own name; NULL for any */
    const char *proof;  /* data files that are always followed by the marker; may be NULL */
    const char *hints;  /* data files that other programs write too; may be NULL */
    const char *marker; /* a name; after "../", one beside the folder */
    bool is_sharded;    /* hosts write data files whose marker is on another */
    bool marker_lists;  /* it names all the files of `proof` */
};

/* Ends with an all-zero one. */
extern const struct framework frameworks[];

bool frameworks_match(const char *patterns, const char *name);

/* Bit N is set if `name`, in a folder called `folder`, is a data file of layouts[N]. */
uint8_t frameworks_of_data(const char *folder, const char *name);

/* The name of the index that must follow a data file in the same folder, or NULL. */
char *frameworks_index_of(const char *name);

/* The name of the file beside a data file that lists it and its like, or NULL. */
const char *frameworks_list_of(const char *name);
bool frameworks_is_list(const char *name);

/* The order in which a save's files should appear. */
enum save_role { RANK_DATA, RANK_MARKER, RANK_POINTER, RANK_COUNT };
enum save_role frameworks_rank(const char *name);

/* Whether the file's text names a save, and the name that `text` gives, relative to its folder. */
bool frameworks_is_text_pointer(const char *name);
char *frameworks_pointer_target(const char *name, const char *text);

/* A file or folder that a framework renames once it is complete. */
bool frameworks_is_temporary(const char *name);

/* Files that are never complete, and of which any prefix that ends with a record is valid. */
enum growth { GROWTH_NONE, GROWTH_LINES, GROWTH_EVENTS };
enum growth frameworks_growth(const char *name);

/* Paths that go in neither direction. */
bool frameworks_is_ignored(const char *path);

/* With "#" for each number, so that the members of a series are equal. */
char *frameworks_shape(const char *path);

/* Equal for names with the same numbers; 0 if there are none, or if they count shards. */
uint32_t frameworks_serial(const char *name);
