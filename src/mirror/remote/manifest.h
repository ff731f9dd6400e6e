/* manifest: holds the files of a commit, and their text form: one JSON record a line, of which the
 * last for a path counts. No I/O. docs/formats.md describes the format. */
#pragma once

#include "base/buf.h"
#include "base/json.h"
#include "base/map.h"

enum entry_type { ENTRY_NONE, ENTRY_FILE, ENTRY_DIR, ENTRY_LINK };

struct entry {
    enum entry_type type; /* ENTRY_NONE records a removal */
    uint32_t mode;
    int64_t mtime_ns;
    int64_t size;
    uint32_t crc32c;
    bool has_crc; /* false for an object that another tool wrote and that we never read */
    bool checked; /* its format showed that the file is whole */
    char *target; /* of a link */
    char *side;   /* names the side copy, which holds the bytes for as long as it exists */
    size_t host;  /* which wrote it, of `hosts`; both 0 for a single writer */
    size_t hosts;
};

void entry_done(struct entry *entry);

/* A link, or a regular file that is not a growing one. */
bool entry_is_data(const struct entry *entry, const char *path);

/* All zeros is an empty one. An entry keeps its address until its path is removed. */
struct manifest {
    struct map entries;
};

void manifest_done(struct manifest *manifest);
struct entry *manifest_get(const struct manifest *manifest, const char *path);

/* Takes over the strings of `entry`. */
void manifest_apply(struct manifest *manifest, const char *path, struct entry *entry);

void manifest_format_record(struct buf *out, const char *path, const struct entry *entry);

/* Applies records. Every path that it accepts is confined (base/path.h). */
bool manifest_parse(struct manifest *manifest, const char *text, size_t len, struct error *err);

/* Whether `name` can be that of one of our own objects. */
bool manifest_is_record_name(const char *name);

/* Pieces of the text form, for other records that hold file names. */
typedef bool manifest_line_visitor(const json_t *line, void *arg, struct error *err);
bool manifest_each_line(const char *text, size_t len, manifest_line_visitor *visit, void *arg,
                        struct error *err);
json_t *manifest_record(const char *path, const struct entry *entry);

/* The caller frees both, also after a failure. */
bool manifest_read_record(const json_t *line, char **ret_path, struct entry *entry,
                          struct error *err);
void manifest_add_line(struct buf *out, const json_t *line);

/* Any bytes as valid UTF-8, by percent-encoding. The way back gives NULL unless it finds such. */
char *manifest_escape(const char *name);
char *manifest_unescape(const char *text);
void manifest_set_name(json_t *line, const char *key, const char *name);
char *manifest_get_name(const json_t *line, const char *key);
