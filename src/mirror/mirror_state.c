#include "mirror/mirror_state.h"

#include <openssl/sha.h>
#include <string.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "mirror/settle/crash_doubt.h"
#include "sys/dirwatch.h"

#define COARSEST_MTIME_MS (2 * SECOND_MS)

enum { REQUESTS_AT_ONCE = 16, STATE_NAME_BYTES = 12 };

static char *resolve_path(const char *path)
{
    SCOPED(freep) char *resolved = fs_resolve(path);
    return path_clean(resolved);
}

static bool check_places(const struct mirror_state *mirror, struct error *err)
{
    SCOPED(freep) char *dir = resolve_path(mirror->dir);
    SCOPED(freep) char *state_dir = resolve_path(mirror->state_dir);
    const char *root = store_folder(mirror->store);
    SCOPED(freep) char *real_root = root ? resolve_path(root) : NULL;
    if (real_root && (path_below(real_root, dir) || path_below(dir, real_root))) {
        return error_set(err, ERROR_INVALID,
                         "%s and its copy %s overlap; give two folders that lie apart", dir,
                         real_root);
    }
    return !path_below(state_dir, dir) ||
           error_set(err, ERROR_INVALID,
                     "%s holds Spotter's own state, %s; set SPOTTER_HOME to a folder outside it",
                     dir, state_dir);
}

/* There is one for each pair of folder and prefix. */
static bool find_own_state_dir(const struct mirror_state *mirror, char **ret_path,
                               struct error *err)
{
    SCOPED(freep) char *dir = resolve_path(mirror->dir);
    SCOPED(freep) char *location = store_locate(mirror->store, "");
    SCOPED(buf_done) struct buf pair = {0};
    buf_printf(&pair, "%s%c%s", dir, '\0', location);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)pair.data, pair.len, digest);
    SCOPED(buf_done) struct buf name = {0};
    buf_add_str(&name, "sync/");
    str_add_hex(&name, digest, STATE_NAME_BYTES);
    return home_path(name.data, ret_path, err);
}

void mirror_state_export(const struct mirror_state *mirror)
{
    static const char *const names[] = {SYNC_STATE_FILE, MEMBERSHIP_FILE};
    SCOPED(freep) char *state_dir = NULL;
    struct error ignored;
    if (!find_own_state_dir(mirror, &state_dir, &ignored) || str_eq(state_dir, mirror->state_dir)) {
        return;
    }
    membership_forget(state_dir);
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        SCOPED(freep) char *from = path_join(mirror->state_dir, names[i]);
        SCOPED(freep) char *to = path_join(state_dir, names[i]);
        SCOPED(buf_done) struct buf text = {0};
        if (fs_read(from, SYNC_STATE_MAX_BYTES, &text, &ignored) &&
            fs_mkdirs(state_dir, 0700, &ignored)) {
            fs_replace(to, buf_str(&text), text.len, 0600, &ignored);
        }
    }
}

bool mirror_state_init(struct mirror_state *mirror, const struct mirror_options *options,
                       struct store *store, struct error *err)
{
    *mirror = (struct mirror_state){
        .kind = options->kind,
        .label = xstrdup(options->label),
        .dir = path_absolute(options->dir),
        .state_dir = options->state_dir ? path_absolute(options->state_dir) : NULL,
        .skipped_suffix = options->skipped_suffix,
        .store = store,
        .width = REQUESTS_AT_ONCE,
        .pending_since_ms = NEVER_MS};
    progress_init(&mirror->publish.removal, NEVER_MS);
    const struct mirror_hosts *group = &options->group;
    if (options->kind == MIRROR_CHECKPOINTS && group->hosts && group->hosts->len > 1) {
        mirror->job = utf8_printable(group->job ?: "");
        strv_extend(&mirror->hosts, group->hosts->items);
        mirror->group =
            (struct mirror_hosts){mirror->job, group->attempt, &mirror->hosts, group->self};
    }
    SCOPED(freep) char *location = store_locate(store, "");
    return (mirror->state_dir || find_own_state_dir(mirror, &mirror->state_dir, err)) &&
           check_places(mirror, err) && fs_mkdirs(mirror->dir, 0777, err) &&
           sync_state_open(mirror->state_dir, mirror->dir, location, &mirror->sync_state, err);
}

void mirror_state_done(struct mirror_state *mirror)
{
    member_free(mirror->member);
    strv_done(&mirror->hosts);
    free(mirror->job);
    writer_lock_free(mirror->lock);
    guard_free(mirror->guard);
    scanner_free(mirror->scanner);
    publish_done(&mirror->publish);
    file_tree_done(&mirror->folder);
    commit_log_done(&mirror->records);
    sync_state_free(mirror->sync_state);
    store_free(mirror->store);
    free(mirror->label);
    free(mirror->dir);
    free(mirror->state_dir);
}

static bool survey(struct mirror_state *mirror, const struct member *member,
                   enum scan_effort effort, struct error *err)
{
    scanner_free(mirror->scanner);
    file_tree_done(&mirror->folder);
    bool has_commits =
        mirror->kind == MIRROR_CHECKPOINTS || mirror->records.manifest.entries.len > 0;
    file_tree_init(&mirror->folder, has_commits ? &mirror->records.manifest : NULL);
    mirror->folder.host = member ? member_host(member) : 0;
    mirror->folder.hosts = member ? member_hosts(member) : 0;
    mirror->folder.skipped_suffix = mirror->skipped_suffix;
    mirror->scanner = scanner_new(mirror->dir, mirror->label, &mirror->folder);
    scanner_refresh(mirror->scanner, effort);
    return sync_state_load(mirror->sync_state, &mirror->folder, err);
}

bool mirror_state_survey(struct mirror_state *mirror, enum scan_effort effort, struct error *err)
{
    return survey(mirror, NULL, effort, err);
}

static struct head_poll_site poll_site(const struct mirror_state *mirror)
{
    return (struct head_poll_site){mirror->store, mirror->label, mirror->state_dir, mirror->width};
}

bool mirror_state_join(struct mirror_state *mirror, struct progress *progress, struct error *err)
{
    struct head_poll_site site = poll_site(mirror);
    struct member *member = NULL;
    bool ok = !mirror->group.hosts || member_join(&site, &mirror->group, progress, &member, err);
    mirror->member = member;
    return ok;
}

bool mirror_state_survey_part(struct mirror_state *mirror, enum scan_effort effort,
                              struct progress *progress, struct error *err)
{
    struct head_poll_site site = poll_site(mirror);
    struct member *member = mirror->member;
    bool is_new = member != NULL;
    if (is_new) {
        member_remember(member);
    } else if (!commit_log_load(mirror->store, progress, &mirror->records, err) ||
               !member_recall(&site, progress, &member, err)) {
        return false;
    }
    mirror->member = member;
    if (!survey(mirror, member, effort, err)) {
        return false;
    }
    mirror->folder.is_silent = is_new;
    mirror_state_recall_death(mirror);
    return true;
}

bool mirror_state_commits(const struct mirror_state *mirror)
{
    return mirror->lock || mirror->member;
}

char *mirror_state_new_name(struct mirror_state *mirror)
{
    return mirror->member ? member_new_name(mirror->member) : writer_lock_new_name(mirror->lock);
}

/* If the last mirror saw its command die, the sync state has its doubts already. */
void mirror_state_recall_death(struct mirror_state *mirror)
{
    mirror->folder.died_ms = sync_state_death_ms(mirror->sync_state);
    if (!sync_state_is_running(mirror->sync_state)) {
        return;
    }
    crash_doubt_cast_doubt(&mirror->folder, mirror->folder.died_ms);
    VEC_EACH(node, &mirror->folder.pending) {
        if ((*node)->doubted) {
            sync_state_note(mirror->sync_state, *node);
        }
    }
}

struct publish_site mirror_state_site(struct mirror_state *mirror, struct progress *progress)
{
    return (struct publish_site){.store = mirror->store,
                                 .lock = mirror->lock,
                                 .manifest = &mirror->records.manifest,
                                 .progress = progress,
                                 .width = mirror->width};
}

static bool await_vacancy(struct mirror_state *mirror, struct progress *progress, struct error *err)
{
    struct head_poll_site site = poll_site(mirror);
    while (writer_lock_await_vacancy(mirror->store, progress, &mirror->records, err)) {
        if (!mirror->records.head.pool) {
            return true;
        }
        if (!membership_disband(&site, progress, err)) {
            break;
        }
    }
    return false;
}

bool mirror_state_await(struct mirror_state *mirror, enum scan_effort effort,
                        struct progress *progress, struct error *err)
{
    if (mirror->kind == MIRROR_OUTPUT) {
        commit_log_done(&mirror->records);
    } else if (!await_vacancy(mirror, progress, err)) {
        return false;
    }
    return mirror_state_survey(mirror, effort, err);
}

bool mirror_state_check_not_behind(const struct mirror_state *mirror, struct error *err)
{
    VEC_EACH(item, &mirror->folder.pending) {
        const struct node *node = *item;
        /* Another tool's objects have no checksum, and the time of their upload. */
        if (!node_is_member(node) || node->held || !node->stored ||
            !(node->stored->has_crc || node->stored->target)) {
            continue;
        }
        int64_t behind_ms = node->stored->mtime_ns / 1000000 - node->seen.stamp.mtime_ns / 1000000;
        if (behind_ms > (node->outdated ? 0 : COARSEST_MTIME_MS)) {
            SCOPED(freep) char *location = store_locate(mirror->store, "");
            SCOPED(freep) char *name = utf8_printable(node->path);
            return error_set(err, ERROR_CONFLICT,
                             "%s has a later %s than %s has, which would be lost; restore first, "
                             "or give this folder a prefix of its own",
                             location, name, mirror->dir);
        }
    }
    return true;
}

bool mirror_state_lock(struct mirror_state *mirror, struct progress *progress, struct error *err)
{
    struct commit_log *records = &mirror->records;
    if (mirror->kind == MIRROR_OUTPUT) {
        return true;
    }
    mirror_state_recall_death(mirror);
    bool has_past = records->exist;
    bool last_died = records->head.writer.id[0];
    progress_touch(progress);
    if (!writer_lock_take(mirror->store, records, 0, progress, &mirror->lock, err)) {
        return false;
    }
    struct publish_site site = mirror_state_site(mirror, progress);
    if (has_past && !publish_inherit(&mirror->publish, &site, last_died, err)) {
        writer_lock_free(TAKE(mirror->lock));
        return false;
    }
    return true;
}

struct guard *mirror_state_guard(struct mirror_state *mirror)
{
    if (!mirror->guard) {
        bool is_local = !dirwatch_is_remote(scanner_root(mirror->scanner));
        mirror->guard = guard_new(mirror->state_dir, is_local);
    }
    return mirror->guard;
}

void mirror_state_count_pending(struct mirror_state *mirror)
{
    int64_t bytes = 0;
    int64_t since_ms = NEVER_MS;
    VEC_EACH(item, &mirror->folder.pending) {
        const struct node *node = *item;
        if (node_is_late(node)) {
            bytes += node->seen.type == ENTRY_FILE ? node->seen.stamp.size : 0;
            since_ms = MIN(since_ms, node->since_ms);
        }
    }
    mirror->pending_bytes = bytes;
    mirror->pending_since_ms = since_ms;
}

const struct node *mirror_state_holdup(const struct mirror_state *mirror)
{
    const struct node *found = NULL;
    VEC_EACH(item, &mirror->folder.pending) {
        const struct node *node = *item;
        if (node->problem) {
            return node;
        }
        if (node_is_late(node) && node->verdict == VERDICT_WAIT && node->reason &&
            (!found || node->writing > found->writing ||
             (node->writing == found->writing && node->since_ms < found->since_ms))) {
            found = node;
        }
    }
    return found;
}

char *mirror_state_describe_holdup(const struct mirror_state *mirror, const struct node *node)
{
    SCOPED(freep) char *name = utf8_printable(*node->path ? node->path : mirror->dir);
    return xasprintf("%s %s", name, node->problem ?: node->reason);
}

bool mirror_state_run_chores(struct mirror_state *mirror, struct progress *progress,
                             struct error *err)
{
    struct publish_site site = mirror_state_site(mirror, progress);
    return !mirror->lock || publish_run(&mirror->publish, &site, err);
}
