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

static bool check_places(const struct replica *replica, struct error *err)
{
    SCOPED(freep) char *dir = resolve_path(replica->dir);
    SCOPED(freep) char *state_dir = resolve_path(replica->state_dir);
    const char *root = store_folder(replica->store);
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
static bool find_own_state_dir(const struct replica *replica, char **ret_path, struct error *err)
{
    SCOPED(freep) char *dir = resolve_path(replica->dir);
    SCOPED(freep) char *location = store_locate(replica->store, "");
    SCOPED(buf_done) struct buf pair = {0};
    buf_printf(&pair, "%s%c%s", dir, '\0', location);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)pair.data, pair.len, digest);
    SCOPED(buf_done) struct buf name = {0};
    buf_add_str(&name, "sync/");
    str_add_hex(&name, digest, STATE_NAME_BYTES);
    return home_path(name.data, ret_path, err);
}

void replica_bequeath(const struct replica *replica)
{
    static const char *const names[] = {LEDGER_FILE, SEATING_FILE};
    SCOPED(freep) char *state_dir = NULL;
    struct error ignored;
    if (!find_own_state_dir(replica, &state_dir, &ignored) ||
        str_eq(state_dir, replica->state_dir)) {
        return;
    }
    seating_forget(state_dir);
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        SCOPED(freep) char *from = path_join(replica->state_dir, names[i]);
        SCOPED(freep) char *to = path_join(state_dir, names[i]);
        SCOPED(buf_done) struct buf text = {0};
        if (fs_read(from, LEDGER_MAX_BYTES, &text, &ignored) &&
            fs_mkdirs(state_dir, 0700, &ignored)) {
            fs_replace(to, buf_str(&text), text.len, 0600, &ignored);
        }
    }
}

bool replica_init(struct replica *replica, const struct mirror_options *options,
                  struct store *store, struct error *err)
{
    *replica =
        (struct replica){.kind = options->kind,
                         .label = xstrdup(options->label),
                         .dir = path_absolute(options->dir),
                         .state_dir = options->state_dir ? path_absolute(options->state_dir) : NULL,
                         .skipped_suffix = options->skipped_suffix,
                         .store = store,
                         .width = REQUESTS_AT_ONCE,
                         .pending_since_ms = NEVER_MS};
    progress_init(&replica->chores.removal, NEVER_MS);
    const struct mirror_team *team = &options->team;
    if (options->kind == MIRROR_CHECKPOINTS && team->hosts && team->hosts->len > 1) {
        replica->job = utf8_printable(team->job ?: "");
        strv_extend(&replica->hosts, team->hosts->items);
        replica->team =
            (struct mirror_team){replica->job, team->attempt, &replica->hosts, team->self};
    }
    SCOPED(freep) char *location = store_locate(store, "");
    return (replica->state_dir || find_own_state_dir(replica, &replica->state_dir, err)) &&
           check_places(replica, err) && fs_mkdirs(replica->dir, 0777, err) &&
           ledger_open(replica->state_dir, replica->dir, location, &replica->ledger, err);
}

void replica_done(struct replica *replica)
{
    member_free(replica->member);
    strv_done(&replica->hosts);
    free(replica->job);
    claim_free(replica->claim);
    guard_free(replica->guard);
    scanner_free(replica->scanner);
    chores_done(&replica->chores);
    inventory_done(&replica->folder);
    records_done(&replica->records);
    ledger_free(replica->ledger);
    store_free(replica->store);
    free(replica->label);
    free(replica->dir);
    free(replica->state_dir);
}

static bool survey(struct replica *replica, const struct member *member, enum scan_effort effort,
                   struct error *err)
{
    scanner_free(replica->scanner);
    inventory_done(&replica->folder);
    bool has_commits =
        replica->kind == MIRROR_CHECKPOINTS || replica->records.manifest.entries.len > 0;
    inventory_init(&replica->folder, has_commits ? &replica->records.manifest : NULL);
    replica->folder.host = member ? member_host(member) : 0;
    replica->folder.hosts = member ? member_hosts(member) : 0;
    replica->folder.skipped_suffix = replica->skipped_suffix;
    replica->scanner = scanner_new(replica->dir, replica->label, &replica->folder);
    scanner_refresh(replica->scanner, effort);
    return ledger_load(replica->ledger, &replica->folder, err);
}

bool replica_survey(struct replica *replica, enum scan_effort effort, struct error *err)
{
    return survey(replica, NULL, effort, err);
}

static struct lookout_site lookout_site(const struct replica *replica)
{
    return (struct lookout_site){replica->store, replica->label, replica->state_dir,
                                 replica->width};
}

bool replica_join(struct replica *replica, struct progress *progress, struct error *err)
{
    struct lookout_site site = lookout_site(replica);
    struct member *member = NULL;
    bool ok = !replica->team.hosts || member_join(&site, &replica->team, progress, &member, err);
    replica->member = member;
    return ok;
}

bool replica_survey_part(struct replica *replica, enum scan_effort effort,
                         struct progress *progress, struct error *err)
{
    struct lookout_site site = lookout_site(replica);
    struct member *member = replica->member;
    bool is_new = member != NULL;
    if (is_new) {
        member_remember(member);
    } else if (!records_load(replica->store, progress, &replica->records, err) ||
               !member_recall(&site, progress, &member, err)) {
        return false;
    }
    replica->member = member;
    if (!survey(replica, member, effort, err)) {
        return false;
    }
    replica->folder.is_silent = is_new;
    replica_recall_death(replica);
    return true;
}

bool replica_commits(const struct replica *replica)
{
    return replica->claim || replica->member;
}

char *replica_new_name(struct replica *replica)
{
    return replica->member ? member_new_name(replica->member) : claim_new_name(replica->claim);
}

/* If the last mirror saw its command die, the ledger has its doubts already. */
void replica_recall_death(struct replica *replica)
{
    replica->folder.died_ms = ledger_death_ms(replica->ledger);
    if (!ledger_is_running(replica->ledger)) {
        return;
    }
    death_cast_doubt(&replica->folder, replica->folder.died_ms);
    VEC_EACH(node, &replica->folder.pending) {
        if ((*node)->doubted) {
            ledger_note(replica->ledger, *node);
        }
    }
}

struct chores_site replica_site(struct replica *replica, struct progress *progress)
{
    return (struct chores_site){.store = replica->store,
                                .claim = replica->claim,
                                .manifest = &replica->records.manifest,
                                .progress = progress,
                                .width = replica->width};
}

static bool await_vacancy(struct replica *replica, struct progress *progress, struct error *err)
{
    struct lookout_site site = lookout_site(replica);
    while (claim_await_vacancy(replica->store, progress, &replica->records, err)) {
        if (!replica->records.head.pool) {
            return true;
        }
        if (!seating_disband(&site, progress, err)) {
            break;
        }
    }
    return false;
}

bool replica_await(struct replica *replica, enum scan_effort effort, struct progress *progress,
                   struct error *err)
{
    if (replica->kind == MIRROR_OUTPUT) {
        records_done(&replica->records);
    } else if (!await_vacancy(replica, progress, err)) {
        return false;
    }
    return replica_survey(replica, effort, err);
}

bool replica_check_not_behind(const struct replica *replica, struct error *err)
{
    VEC_EACH(item, &replica->folder.pending) {
        const struct node *node = *item;
        /* Another tool's objects have no checksum, and the time of their upload. */
        if (!node_is_member(node) || node->held || !node->stored ||
            !(node->stored->has_crc || node->stored->target)) {
            continue;
        }
        int64_t behind_ms = node->stored->mtime_ns / 1000000 - node->seen.stamp.mtime_ns / 1000000;
        if (behind_ms > (node->outdated ? 0 : COARSEST_MTIME_MS)) {
            SCOPED(freep) char *location = store_locate(replica->store, "");
            SCOPED(freep) char *name = utf8_printable(node->path);
            return error_set(err, ERROR_CONFLICT,
                             "%s has a later %s than %s has, which would be lost; restore first, "
                             "or give this folder a prefix of its own",
                             location, name, replica->dir);
        }
    }
    return true;
}

bool replica_claim(struct replica *replica, struct progress *progress, struct error *err)
{
    struct records *records = &replica->records;
    if (replica->kind == MIRROR_OUTPUT) {
        return true;
    }
    replica_recall_death(replica);
    bool has_past = records->exist;
    bool last_died = records->head.writer.id[0];
    progress_advance(progress, 0);
    if (!claim_take(replica->store, records, 0, progress, &replica->claim, err)) {
        return false;
    }
    struct chores_site site = replica_site(replica, progress);
    if (has_past && !chores_inherit(&replica->chores, &site, last_died, err)) {
        claim_free(TAKE(replica->claim));
        return false;
    }
    return true;
}

struct guard *replica_guard(struct replica *replica)
{
    if (!replica->guard) {
        bool is_local = !dirwatch_is_remote(scanner_root(replica->scanner));
        replica->guard = guard_new(replica->state_dir, is_local);
    }
    return replica->guard;
}

void replica_count_pending(struct replica *replica)
{
    int64_t bytes = 0;
    int64_t since_ms = NEVER_MS;
    VEC_EACH(item, &replica->folder.pending) {
        const struct node *node = *item;
        if (node_is_late(node)) {
            bytes += node->seen.type == ENTRY_FILE ? node->seen.stamp.size : 0;
            since_ms = MIN(since_ms, node->since_ms);
        }
    }
    replica->pending_bytes = bytes;
    replica->pending_since_ms = since_ms;
}

const struct node *replica_holdup(const struct replica *replica)
{
    const struct node *found = NULL;
    VEC_EACH(item, &replica->folder.pending) {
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

char *replica_describe_holdup(const struct replica *replica, const struct node *node)
{
    SCOPED(freep) char *name = utf8_printable(*node->path ? node->path : replica->dir);
    return xasprintf("%s %s", name, node->problem ?: node->reason);
}

bool replica_run_chores(struct replica *replica, struct progress *progress, struct error *err)
{
    struct chores_site site = replica_site(replica, progress);
    return !replica->claim || chores_run(&replica->chores, &site, err);
}
