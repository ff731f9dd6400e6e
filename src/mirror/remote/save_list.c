#include "mirror/remote/save_list.h"

#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "mirror/remote/history.h"
#include "mirror/remote/prefix.h"

static bool load(struct prefix *prefix, const struct strv *env, const char *uri,
                 struct progress *progress, struct error *err)
{
    struct store *store = NULL;
    bool is_open = store_open_in(env, uri, &store, err);
    prefix_init(prefix, store);
    return is_open && prefix_load(prefix, progress, err);
}

static json_t *describe(const struct save *save, bool is_safe)
{
    /* What follows a space only tells two jobs of one name apart. */
    SCOPED(freep) char *job = save->job ? xstrndup(save->job, strcspn(save->job, " ")) : NULL;
    SCOPED(freep) char *folder = save->folder ? path_join("/opt/ml", save->folder) : NULL;
    SCOPED(freep)
    char *note = xasprintf("%s%s", save->failed_for ? "a job has failed to load it; " : "",
                           save->note ?: "");
    return json_pack("{sI sf ss sI sI sI sb sb ss? so? so?}", "Number", (json_int_t)save->number,
                     "Time", (double)save->time_ms / SECOND_MS, "State",
                     save_state_name(save->state), "Bytes", (json_int_t)save->bytes, "Files",
                     (json_int_t)save->files, "Hosts", (json_int_t)save->hosts, "Safe", is_safe,
                     "Final", save->is_final, "Job", job, "Folder",
                     folder ? json_text(folder) : NULL, "Reason", json_text(note));
}

bool save_list_read(const char *uri, struct progress *progress, json_t **ret_list,
                    struct error *err)
{
    return save_list_read_in(NULL, uri, progress, ret_list, err);
}

bool save_list_read_in(const struct strv *env, const char *uri, struct progress *progress,
                       json_t **ret_list, struct error *err)
{
    SCOPED(prefix_done) struct prefix prefix;
    if (!load(&prefix, env, uri, progress, err)) {
        return false;
    }
    json_t *saves = json_array();
    VEC_EACH(save, &prefix.head.saves) {
        json_array_insert_new(saves, 0, describe(save, save == history_safe(&prefix.head)));
    }
    *ret_list = json_pack("{so}", "Saves", saves);
    return true;
}

bool save_list_check(const char *uri, int64_t number, struct progress *progress, struct error *err)
{
    SCOPED(prefix_done) struct prefix prefix;
    return load(&prefix, NULL, uri, progress, err) && prefix_check_save(&prefix, number, err);
}
