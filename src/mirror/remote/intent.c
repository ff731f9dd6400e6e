#include "mirror/remote/intent.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/path.h"
#include "mirror/naming/frameworks.h"
#include "mirror/remote/manifest.h"
#include "mirror/remote/records.h"

static bool add_key(const json_t *line, void *keys, struct error *err)
{
    (void)err;
    SCOPED(freep) char *key = manifest_get_name(line, "key");
    if (key && path_is_confined(key) && !frameworks_is_ignored(key)) {
        map_put(keys, key, NULL);
    }
    return true;
}

bool intent_read(struct store *store, struct map *keys, struct progress *progress,
                 struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    if (!records_read(store, RECORDS_INTENT, &text, progress, NULL, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    if (!manifest_each_line(buf_str(&text), text.len, add_key, keys, err)) {
        log_warning(RECORDS_INTENT " is damaged, so unused objects may stay: %s", err->text);
    }
    return true;
}

bool intent_write(struct store *store, const struct map *keys, struct progress *progress,
                  struct error *err)
{
    SCOPED(buf_done) struct buf text = {0};
    MAP_EACH(item, keys) {
        SCOPED_JSON json_t *line = json_object();
        manifest_set_name(line, "key", item->key);
        manifest_add_line(&text, line);
    }
    return records_write(store, RECORDS_INTENT, &text, NULL, progress, NULL, err);
}
