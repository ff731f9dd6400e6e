/* capture: holds the changes of a folder at one instant, until they have been uploaded. */
#pragma once

#include "mirror/local/snapshot.h"
#include "mirror/remote/seat.h"

struct captured_file {
    struct entry entry; /* the upload completes it */
    struct file_version version;
    uint32_t access;           /* as node_access gives it */
    char *source;              /* as node_source gives it */
    struct snapshot *snapshot; /* NULL if the upload has to open the file */
    bool is_counted;           /* the entry has its counts ahead of the upload */
    bool is_sent;
    bool is_lost; /* this version could not be read */
    char path[];
};

struct capture {
    char *dir;
    struct map files; /* by path */
    struct part part; /* without its records */
    int64_t bytes;
    int64_t since_ms; /* of its oldest change; NEVER_MS if it has none */
    int64_t due_ms;   /* its upload need not begin before this */
    int64_t count;    /* which save of its host it is, as all hosts count them */
    int64_t spared;   /* the serial of an earlier capture that it must not replace, or 0 */
    bool is_loss_nan;
    bool is_last;     /* its writers are gone */
    bool is_complete; /* and have ended well, so that no log is cut in mid-line */
};

struct capture *capture_new(const char *dir);
void capture_free(struct capture *capture);
DEFINE_FREEP(struct capture, capture_free)

/* Adds the node as it was last seen, with no snapshot yet. */
struct captured_file *capture_add(struct capture *capture, const struct node *node);
void capture_add_removal(struct capture *capture, const char *path);

/* Takes over what `earlier` has and `capture` lacks, and frees it. */
void capture_absorb(struct capture *capture, struct capture *earlier);
