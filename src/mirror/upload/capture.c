#include "mirror/upload/capture.h"

#include <string.h>

#include "base/clock.h"

struct capture *capture_new(const char *dir)
{
    struct capture *capture = xmalloc(sizeof(*capture));
    *capture = (struct capture){.dir = xstrdup(dir), .since_ms = NEVER_MS};
    return capture;
}

static void file_free(void *arg)
{
    struct captured_file *file = arg;
    if (file) {
        entry_done(&file->entry);
        free(file->source);
        snapshot_free(file->snapshot);
        free(file);
    }
}

void capture_free(struct capture *capture)
{
    if (capture) {
        map_done_with(&capture->files, file_free);
        part_done(&capture->part);
        free(capture->dir);
        free(capture);
    }
}

static struct captured_file *add_path(struct capture *capture, const char *path)
{
    size_t size = strlen(path) + 1;
    struct captured_file *file = xcalloc(1, sizeof(*file) + size);
    memcpy(file->path, path, size);
    file_free(map_put(&capture->files, path, file));
    return file;
}

void capture_add_removal(struct capture *capture, const char *path)
{
    add_path(capture, path);
}

struct captured_file *capture_add(struct capture *capture, const struct node *node)
{
    struct captured_file *file = add_path(capture, node->path);
    const struct file_status *seen = &node->seen;
    bool is_file = seen->type == ENTRY_FILE;
    file->entry = (struct entry){
        .type = seen->type,
        .mode = seen->mode,
        .mtime_ns = seen->version.mtime_ns,
        .size = is_file ? seen->version.size : 0,
        .checked = is_file && node->content.proof == PROOF_WHOLE,
        .target = seen->type != ENTRY_NONE ? xstrdup(node->target) : NULL,
    };
    file->version = seen->version;
    file->access = node_access(node);
    file->source = node_source(node);
    capture->bytes += file->entry.size;
    capture->since_ms = is_file ? MIN(capture->since_ms, node->since_ms) : capture->since_ms;
    return file;
}

void capture_absorb(struct capture *capture, struct capture *earlier)
{
    MAP_EACH(item, &earlier->files) {
        if (!map_has(&capture->files, item->key)) {
            capture->bytes += ((struct captured_file *)item->value)->entry.size;
            map_put(&capture->files, item->key, TAKE(item->value));
        }
    }
    capture->since_ms = MIN(capture->since_ms, earlier->since_ms);
    capture->due_ms = MIN(capture->due_ms, earlier->due_ms);
    capture_free(earlier);
}
