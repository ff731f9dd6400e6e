/* manifest: holds records of files, and their text form: one JSON record a line, of which the last
 * for a path counts. No I/O. docs/internals/formats.md describes the format. */
#pragma once

#include "base/buf.h"
#include "base/json.h"
#include "base/map.h"
#include "formats/tensors.h"

enum { ENTRY_BLOCK_BYTES = 1 << 20 };

enum entry_type { ENTRY_NONE, ENTRY_FILE, ENTRY_DIR, ENTRY_LINK };

/* How a file changes. One that is not part of saves is called loose. */
enum habit {
    HABIT_SAVE,
    HABIT_APPENDED,
    HABIT_TICKER,    /* rewritten much more often than the saves around it */
    HABIT_DATABASE,  /* SQLite's */
    HABIT_LINGERING, /* open for good, and nothing else is known of it */
};

struct entry {
    enum entry_type type; /* ENTRY_NONE records a removal */
    enum habit habit;
    uint32_t mode;
    uint32_t crc32c;
    int64_t mtime_ns;
    int64_t size;
    bool has_crc;  /* false for an object that another tool wrote */
    bool checked;  /* its format showed that the file is whole */
    uint16_t host; /* that wrote it */
    int64_t batch; /* which of that host's saves did; 0 if not known */
    char *target;  /* of a link, also of one that was followed */
    char *side;    /* names this version. Its bytes are in that side copy, or else at its path. */
    char *blocks;  /* the XXH3-128 of each block, in hexadecimal; or NULL */
    char *marks;   /* a hash of each whole block's first bytes, likewise */
    struct tensor_counts counts;
};

void entry_done(struct entry *entry);
struct entry entry_copy(const struct entry *entry);

/* All zeros is an empty one. Removals are kept as entries. */
struct manifest {
    struct map entries;
};

void manifest_done(struct manifest *manifest);
struct entry *manifest_get(const struct manifest *manifest, const char *path);

/* Takes over the strings of `entry`. */
void manifest_apply(struct manifest *manifest, const char *path, struct entry *entry);

void manifest_format(const struct manifest *manifest, struct buf *out);

/* Applies records. Every path that it accepts is confined (base/path.h). */
bool manifest_parse(struct manifest *manifest, const char *text, size_t len, struct error *err);

/* Whether `name` can be that of one of our own objects. */
bool manifest_is_record_name(const char *name);

/* Pieces of the text form, for other records that hold file names. */
typedef bool manifest_line_visitor(const json_t *line, void *arg, struct error *err);
bool manifest_each_line(const char *text, size_t len, manifest_line_visitor *visit, void *arg,
                        struct error *err);
manifest_line_visitor manifest_apply_line; /* its `arg` is a manifest */
void manifest_add_line(struct buf *out, const json_t *line);

/* Any bytes as valid UTF-8, by percent-encoding. The way back gives NULL unless it finds such. */
char *manifest_escape(const char *name);
char *manifest_unescape(const char *text);
void manifest_set_name(json_t *line, const char *key, const char *name);
char *manifest_get_name(const json_t *line, const char *key);
