#include "mirror/watch/relocate.h"

#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/utf8.h"

#define NAMED "checkpoints"
#define KNOWN_EVERY_MS (5 * SECOND_MS)

enum { EVERY_MS = 1000, REST_FACTOR = 200, MAX_FINDS = 8 };

void relocation_done(struct relocation *relocation)
{
    save_search_done(&relocation->search);
    free(relocation->suspect);
    free(relocation->stray);
}

static char *search(struct relocation *relocation, const struct watched *folder, int64_t since_ns,
                    enum save_likeness likeness)
{
    const struct sync_record *record = &folder->state.record;
    struct strv *own = &relocation->search.own;
    if (own->len == 0) {
        strv_extend(own, (char *[]){folder->named_dir, folder->state_dir, NULL});
    }
    return save_search_run(&relocation->search, record->base, &record->place, since_ns, likeness);
}

/* What is known of the script outlasts the move. */
static void move(struct watched *folder)
{
    struct sync_record *record = &folder->state.record;
    const struct save_tracker before = folder->settle.tracker;
    const struct sync_record seat = {
        .run = record->run, .host = record->host, .hosts = record->hosts, .script = record->script};
    sync_state_reset(&folder->state);
    record->run = seat.run;
    record->host = seat.host;
    record->hosts = seat.hosts;
    record->script = seat.script;
    str_assign(&folder->name, record->place.folder);
    watched_survey(folder, SCAN_FRESH);
    struct save_tracker *tracker = &folder->settle.tracker;
    tracker->batch = before.batch + 1;
    tracker->is_talkative = before.is_talkative || before.signs >= 2;
    tracker->trouble_ms = before.trouble_ms;
    tracker->stop_ms = before.stop_ms;
    tracker->stop_lead_ms = before.stop_lead_ms;
}

static void tell(const struct watched *folder, const char *found)
{
    SCOPED(freep) char *top = save_place_top(found);
    SCOPED(freep) char *dir = path_join("/opt/ml", top);
    SCOPED(freep) char *printable = utf8_printable(dir);
    log_info("%s: the script saves in %s, so that is what is mirrored and restored", folder->label,
             printable);
}

void relocate(struct relocation *relocation, struct watched *folder, enum save_likeness likeness,
              int64_t now_ms)
{
    struct sync_record *record = &folder->state.record;
    struct save_place *place = &record->place;
    if (now_ms < relocation->due_ms) {
        return;
    }
    int64_t cpu_ms = clock_thread_cpu_ms();
    int64_t used_ns = save_search_last_use(folder->named_dir);
    /* Logs and settings there are mirrored along with the saves, which takes a folder above
     * both. */
    const char *named = str_eq(path_below(folder->named_dir, record->base), NAMED) ? NAMED : NULL;
    bool is_named_used = used_ns == INT64_MAX || (used_ns && !named);
    int64_t since_ns = is_named_used || place->folder || !used_ns
                           ? 0
                           : used_ns + SAVE_PROGRESS_MS * MILLISECOND_NS;
    bool has_moved = is_named_used && place->folder;
    if (has_moved) {
        free(TAKE(place->folder));
        strv_done(&place->patterns);
        log_info("%s: the script now uses its checkpoint folder, so that is what is mirrored",
                 folder->label);
    }
    int finds = 0;
    for (char *path; !is_named_used && finds < MAX_FINDS &&
                     (path = search(relocation, folder, since_ns, likeness));
         finds++) {
        has_moved |= save_place_add(place, path);
        tell(folder, path);
        free(path);
    }
    if (place->folder && used_ns && !strv_has(&place->patterns, named)) {
        SCOPED(freep) char *inside = path_join(named, "*");
        has_moved |= save_place_add(place, inside);
    }
    if (has_moved) {
        move(folder);
    } else if (finds > 0) {
        scanner_refresh(folder->scanner, SCAN_ALL);
    }
    int64_t every_ms = place->folder || is_named_used ? KNOWN_EVERY_MS : EVERY_MS;
    relocation->due_ms =
        now_ms + MAX(every_ms, has_moved ? 0 : REST_FACTOR * (clock_thread_cpu_ms() - cpu_ms));
}

static void warn_of_stray(struct relocation *relocation, const struct watched *folder,
                          const char *path)
{
    relocation->stray = utf8_printable(path);
    log_warning("%s: the script has written /opt/ml/%s, which is not mirrored, and no save in the "
                "folder that is; if that file is a checkpoint, name its folder with "
                "--checkpoint-dir",
                folder->label, relocation->stray);
}

void relocation_watch_strays(struct relocation *relocation, const struct watched *folder,
                             int64_t now_ms)
{
    if (relocation->stray || now_ms < relocation->strays_due_ms) {
        return;
    }
    int64_t cpu_ms = clock_thread_cpu_ms();
    SCOPED(freep)
    char *earlier = TAKE_AND_SET(relocation->suspect, search(relocation, folder, 0, SAVE_NAMED));
    if (earlier && relocation->suspect) {
        warn_of_stray(relocation, folder, relocation->suspect);
    }
    relocation->strays_due_ms =
        now_ms + MAX(KNOWN_EVERY_MS, REST_FACTOR * (clock_thread_cpu_ms() - cpu_ms));
}

void relocation_find_stray(struct relocation *relocation, const struct watched *folder,
                           enum save_likeness likeness)
{
    SCOPED(freep) char *path = relocation->stray ? NULL : search(relocation, folder, 0, likeness);
    if (path) {
        warn_of_stray(relocation, folder, path);
    }
}
