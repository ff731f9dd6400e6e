#include "store/unfinished.h"

#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "store/driver.h"

enum { FORMAT = 1 };

void unfinished_note_in(struct store *store, const char *dir)
{
    str_assign(&store->upload_notes, dir);
}

char *unfinished_note(const struct store *store, const char *key)
{
    if (!store->upload_notes) {
        return NULL;
    }
    SCOPED(freep) char *name = random_hex(8);
    SCOPED(freep) char *path = path_join(store->upload_notes, name);
    SCOPED_JSON json_t *note = json_pack("{si so}", "format", FORMAT, "key", json_text(key));
    SCOPED(freep) char *text = json_compact(note);
    struct error ignored;
    bool ok = fs_mkdirs(store->upload_notes, 0700, &ignored) &&
              fs_write(path, text, strlen(text), 0600, &ignored);
    return ok ? TAKE(path) : NULL;
}

static bool abort_noted(struct store *store, const char *path, struct progress *progress,
                        struct error *err)
{
    SCOPED_JSON json_t *note = NULL;
    if (!json_read(path, 16 * KIB, &note, err)) {
        return true; /* it was cut short, so its upload was never begun */
    }
    const char *key = json_get_str(note, "key");
    if (json_get_int(note, "format", 0) != FORMAT || !key) {
        return error_set(err, ERROR_INVALID, "%s is damaged, or a newer Spotter wrote it", path);
    }
    return store_key_valid(store, key, err) && store->driver->abort_key(store, key, progress, err);
}

void unfinished_abort(struct store *store, struct progress *progress)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error err;
    if (!store->driver->abort_key || !fs_list(store->upload_notes, &names, &err)) {
        return;
    }
    VEC_EACH(name, &names) {
        SCOPED(freep) char *path = path_join(store->upload_notes, *name);
        if (!abort_noted(store, path, progress, &err)) {
            log_warning("unfinished uploads may stay: %s", err.text);
            return;
        }
        unlink(path);
    }
    rmdir(store->upload_notes);
}
