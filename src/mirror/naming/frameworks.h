/* layouts: how frameworks write their saves, as tables of names. No I/O.
 * Patterns are fnmatch's, with "|" between choices. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Where a restore downloads to, inside the folder, until all is verified. */
#define LAYOUTS_RESTORE_DIR ".spotter-restore"

/* A folder of data files that one later file declares complete. */
struct layout {
    const char *framework;
    const char *folder; /* the folder's own name; NULL for any */
    const char *proof;  /* data files that are always followed by the marker; may be NULL */
    const char *hints;  /* data files that other programs write too; may be NULL */
    const char *marker; /* a name; after "../", one beside the folder */
    bool is_sharded;    /* hosts write data files whose marker is on another */
    bool marker_lists;  /* it names all the files of `proof` */
};

/* Ends with an all-zero one. */
extern const struct layout layouts[];

bool layouts_match(const char *patterns, const char *name);

/* Bit N is set if `name`, in a folder called `folder`, is a data file of layouts[N]. */
uint8_t layouts_of_data(const char *folder, const char *name);

/* The name of the index that must follow a data file in the same folder, or NULL. */
char *layouts_index_of(const char *name);

/* The name of the file beside a data file that lists it and its like, or NULL. */
const char *layouts_list_of(const char *name);
bool layouts_is_list(const char *name);

/* The order in which a save's files should appear. */
enum layout_rank { RANK_DATA, RANK_MARKER, RANK_POINTER, RANK_COUNT };
enum layout_rank layouts_rank(const char *name);

/* Whether the file's text names a save, and the name that `text` gives, relative to its folder. */
bool layouts_is_text_pointer(const char *name);
char *layouts_pointer_target(const char *name, const char *text);

/* A file or folder that a framework renames once it is complete. */
bool layouts_is_temporary(const char *name);

/* Files that are never complete, and of which any prefix that ends with a record is valid. */
enum layout_growth { GROWTH_NONE, GROWTH_LINES, GROWTH_EVENTS };
enum layout_growth layouts_growth(const char *name);

/* Paths that go in neither direction. */
bool layouts_is_ignored(const char *path);

/* With "#" for each number, so that the members of a series are equal. */
char *layouts_shape(const char *path);

/* Equal for names with the same numbers; 0 if there are none, or if they count shards. */
uint32_t layouts_serial(const char *name);
