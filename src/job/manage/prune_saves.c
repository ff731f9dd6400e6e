/* Frees the old saves in a prefix that Spotter chose, once every job that uses it is over. */
#include "job/manage/own_folder.h"
#include "job/manage/prune.h"
#include "mirror/commit/old_saves.h"

/* What the jobs that use a prefix ask of it. */
struct claims {
    struct old_saves old;
    int64_t last_used_ms;
    bool is_needed_whole;
    bool is_anothers; /* a newer job has the prefix too, and it is pruned as that job's */
};

static void claims_done(struct claims *claims)
{
    old_saves_done(&claims->old);
}

static void add_claim(struct claims *claims, const struct job *owner, const struct job *user,
                      bool writes)
{
    const struct spec *spec = user->spec;
    bool is_named = writes && !json_get_bool(spec->settings, SETTING_OWNS_CHECKPOINTS);
    claims->is_needed_whole |= is_named || !job_is_over(user) || (writes && job_has_unstored(user));
    claims->is_anothers |= writes && !is_named && user->id > owner->id;
    claims->last_used_ms = MAX(claims->last_used_ms, user->state.ended_ms);
    if (spec->saves.save > 0) {
        VEC_PUSH(&claims->old.spared, spec->saves.save);
    }
}

static bool gather_claims(struct prune *prune, const struct job *job, const char *folder,
                          struct claims *claims, struct error *err)
{
    SCOPED(place_uses_done) struct place_uses uses = {0};
    if (!place_users_find(&prune->users, prune->db, job->id, folder, &uses, err)) {
        return false;
    }
    add_claim(claims, job, job, true);
    VEC_EACH(use, &uses.all) {
        SCOPED(job_done) struct job user = {0};
        if (job_load(&user, prune->db, (*use)->job_name, err)) {
            add_claim(claims, job, &user, (*use)->is_checkpoints);
        } else if (err->kind != ERROR_NOT_FOUND) {
            return false;
        }
    }
    return true;
}

bool prune_saves(struct prune *prune, const struct job *job, struct error *err)
{
    SCOPED(freep) char *folder = NULL;
    if (!own_folder_find(job->spec, SETTING_OWNS_CHECKPOINTS, job->spec->checkpoints.uri, &folder,
                         err)) {
        return false;
    }
    struct store *store = NULL;
    if (!folder || !store_open(folder, &store, err)) {
        return !folder;
    }
    struct progress progress;
    progress_init(&progress, MINUTE_MS);
    SCOPED(prefix_done) struct prefix prefix;
    prefix_init(&prefix, store);
    if (!prefix_load(&prefix, &progress, err)) {
        return false;
    }
    if (!old_saves_is_idle(&prefix) || (prefix.head.saves.len < 2 && !prefix.head.is_untidy)) {
        return true;
    }
    /* The head was read first. If a job that begins later writes to it, our write is refused. */
    SCOPED(claims_done) struct claims claims = {0};
    if (!gather_claims(prune, job, folder, &claims, err)) {
        return false;
    }
    old_saves_choose(&claims.old, &prefix.head);
    if (claims.is_anothers || (claims.old.numbers.len == 0 && !prefix.head.is_untidy)) {
        return true;
    }
    struct prune_item item = {PRUNE_SAVES, job->spec->name, .path = folder};
    item.fate = claims.is_needed_whole                                    ? PRUNE_IN_USE
                : claims.last_used_ms > prune->unused_since_ms[item.kind] ? PRUNE_TOO_NEW
                                                                          : PRUNE_FREED;
    bool drops = item.fate == PRUNE_FREED && !prune->is_dry;
    /* No record tells the size of what an earlier prune left when it was cut off. */
    int64_t untidy_bytes = drops && prefix.head.is_untidy ? prune_measure(folder) : 0;
    if (!old_saves_measure(&claims.old, &prefix, &progress, err) ||
        (drops && !old_saves_drop(&claims.old, &prefix, &progress, err))) {
        return false;
    }
    item.bytes = untidy_bytes ? MAX(untidy_bytes - prune_measure(folder), 0) : claims.old.bytes;
    prune->report(&item, prune->arg);
    return true;
}
