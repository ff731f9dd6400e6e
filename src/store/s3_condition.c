/* Writing under a condition. Stores differ in how they want one put, and some accept a write
 * whatever its condition says. So no condition is trusted until the store has refused a false
 * one. */
#include <inttypes.h>

#include "aws/retry.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/random.h"
#include "base/str.h"
#include "store/s3_driver.h"

/* It has the form of an MD5, but no content is known to have it. */
#define FALSE_ETAG "00000000000000000000000000000000"

#define IF_ABSENT "if-none-match: *"
#define IF_GENERATION "x-goog-if-generation-match: "

#define CLEAR_TIMEOUT_MS SECOND_MS

enum { MATCH_TRIES = 4 };

static char *if_match(enum s3_guard guard, const char *etag)
{
    return xasprintf(guard == S3_GUARD_BARE ? "if-match: %s" : "if-match: \"%s\"", etag);
}

/* A probe writes only to an empty object of its own, under a name that nobody else uses. */
struct probe {
    struct store *store;
    struct progress *progress;
    struct s3_write write;
    bool exists;
};

enum answer { ANSWER_ACCEPTED, ANSWER_CONFLICT, ANSWER_NOT_UNDERSTOOD, ANSWER_NONE };

static enum answer ask(struct probe *probe, const char *condition, struct error *err)
{
    probe->write.condition = condition;
    bool ok = s3_write(probe->store, &probe->write, probe->progress, err);
    probe->exists |= ok;
    if (ok) {
        return ANSWER_ACCEPTED;
    }
    if (err->kind == ERROR_CONFLICT) {
        return ANSWER_CONFLICT;
    }
    return err->kind == ERROR_INVALID ? ANSWER_NOT_UNDERSTOOD : ANSWER_NONE;
}

/* Gives ANSWER_CONFLICT if the store refuses false conditions. It may change *guard to another that
 * the store has. A store that follows Amazon settles the matter with its first answer. */
static enum answer ask_falsely(struct probe *probe, enum s3_guard *guard, struct error *err)
{
    SCOPED(freep) char *false_match = if_match(*guard, FALSE_ETAG);
    enum answer answer = ask(probe, false_match, err);
    if (answer == ANSWER_NOT_UNDERSTOOD) {
        /* If a write without a condition fails too, its error is the one to report. */
        if (ask(probe, NULL, err) != ANSWER_ACCEPTED) {
            return ANSWER_NONE;
        }
    } else if (answer != ANSWER_ACCEPTED) {
        return answer;
    }
    if (probe->write.is_google) {
        *guard = S3_GUARD_GENERATION;
        return ask(probe, IF_GENERATION "0", err);
    }
    /* Some releases of MinIO look at a condition only if the object exists, as it now does. */
    if (answer == ANSWER_ACCEPTED) {
        answer = ask(probe, false_match, err);
    }
    return answer == ANSWER_CONFLICT ? ask(probe, IF_ABSENT, err) : answer;
}

/* Finds out whether the store enforces *guard. If not, sets it to another, or to S3_GUARD_NONE. */
static bool probe_guard(struct store *store, enum s3_guard *guard, struct progress *progress,
                        struct error *err)
{
    SCOPED(strv_done) struct strv keys = {0};
    strv_addf(&keys, STORE_PROBE "%016" PRIx64, random_number());
    struct probe probe = {store, progress,
                          .write = {keys.items[0], .source = &(struct store_source){0}}};
    enum answer answer = ask_falsely(&probe, guard, err);
    if (answer == ANSWER_ACCEPTED) {
        answer = ask_falsely(&probe, guard, err); /* in case the object was deleted meanwhile */
    }
    struct error ignored;
    bool is_gone = !probe.exists || store_delete(store, &keys, progress, &ignored);
    /* The store may yet carry out a try that was given up. */
    if (!is_gone || probe.write.receipt.was_repeated) {
        free(atomic_exchange(&s3_of(store)->stray_probe, xstrdup(keys.items[0])));
    }
    if (answer != ANSWER_CONFLICT) {
        *guard = S3_GUARD_NONE;
    }
    return answer != ANSWER_NONE;
}

void s3_clear_probe(struct store *store)
{
    SCOPED(freep) char *key = atomic_exchange(&s3_of(store)->stray_probe, NULL);
    SCOPED(bucket_call_done) struct bucket_call call = {.method = "DELETE", .once = true};
    struct progress progress;
    struct error ignored;
    if (key) {
        progress_init(&progress, CLEAR_TIMEOUT_MS);
        (void)s3_call(store, key, &call, &progress, &ignored);
    }
}

/* Threads that come here at once each probe, so that none waits under another's time limit. */
static bool find_guard(struct store *store, struct progress *progress, enum s3_guard *ret_guard,
                       struct error *err)
{
    struct s3_store *s3 = s3_of(store);
    if (s3->guard == S3_GUARD_UNKNOWN) {
        enum s3_guard found = S3_GUARD_QUOTED;
        if (s3_is_amazon(store)) {
            s3->guard_proven = true;
        } else if (!probe_guard(store, &found, progress, err)) {
            return false;
        }
        atomic_compare_exchange_strong(&s3->guard, &(enum s3_guard){S3_GUARD_UNKNOWN}, found);
    }
    *ret_guard = s3->guard;
    return true;
}

static bool refuse_store(const char *fault, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "this store %s, so two writers could overwrite each other's checkpoints; keep "
                     "checkpoints in a folder, or in a store that has conditional writes",
                     fault);
}

static bool write_if(struct store *store, struct s3_write *write, const char *condition,
                     struct progress *progress, struct error *err)
{
    write->condition = condition;
    return s3_write(store, write, progress, err);
}

/* Fails with ERROR_CONFLICT unless the object has this ETag now. */
static bool look_for(struct store *store, const char *key, const char *etag,
                     struct progress *progress, int64_t *ret_generation, struct error *err)
{
    struct store_object found;
    if (!s3_stat_generation(store, key, progress, &found, ret_generation, err)) {
        return err->kind == ERROR_NOT_FOUND ? s3_changed(err) : false;
    }
    return str_eq(found.etag, etag) || s3_changed(err);
}

/* An object that changes after the look has another generation, so the two steps are safe. */
static bool replace_generation(struct store *store, struct s3_write *write, const char *etag,
                               struct progress *progress, struct error *err)
{
    int64_t generation;
    if (!look_for(store, write->key, etag, progress, &generation, err)) {
        return false;
    }
    if (generation == 0) {
        return refuse_store("does not give the generation of an object", err);
    }
    SCOPED(freep) char *condition = xasprintf(IF_GENERATION "%" PRId64, generation);
    return write_if(store, write, condition, progress, err);
}

/* Until the store has accepted an ETag, a refusal may mean that it wants the other form. That form
 * is probed before it is used, because a store may ignore a header that it cannot parse. */
static bool replace_etag(struct store *store, struct s3_write *write, const char *etag,
                         enum s3_guard guard, struct progress *progress, struct error *err)
{
    struct s3_store *s3 = s3_of(store);
    for (int tries = 1;; tries++) {
        bool is_proven = s3->guard_proven && s3->guard == guard;
        SCOPED(freep) char *condition = if_match(guard, etag);
        if (write_if(store, write, condition, progress, err)) {
            s3->guard = guard;
            s3->guard_proven = true;
            return true;
        }
        if (err->kind != ERROR_CONFLICT || is_proven ||
            !look_for(store, write->key, etag, progress, &(int64_t){0}, err)) {
            return false;
        }
        if (tries == MATCH_TRIES) {
            return refuse_store("refuses a write even though its If-Match is true", err);
        }
        enum s3_guard other = guard == S3_GUARD_QUOTED ? S3_GUARD_BARE : S3_GUARD_QUOTED;
        int64_t pause_ms = tries == 1 ? 0 : retry_pause_ms(tries, (uint32_t)random_number());
        if (!progress_sleep(progress, pause_ms, err) ||
            (other == S3_GUARD_BARE && !probe_guard(store, &other, progress, err))) {
            return false;
        }
        guard = other == S3_GUARD_BARE ? S3_GUARD_BARE : S3_GUARD_QUOTED;
    }
}

static bool write_guarded(struct store *store, struct s3_write *write,
                          const struct store_condition *condition, struct progress *progress,
                          struct error *err)
{
    enum s3_guard guard;
    if (!find_guard(store, progress, &guard, err)) {
        return false;
    }
    if (guard == S3_GUARD_NONE) {
        return refuse_store("does not enforce If-Match and If-None-Match on a write", err);
    }
    if (condition->absent) {
        return write_if(store, write, guard == S3_GUARD_GENERATION ? IF_GENERATION "0" : IF_ABSENT,
                        progress, err);
    }
    if (guard == S3_GUARD_GENERATION) {
        return replace_generation(store, write, condition->etag, progress, err);
    }
    return replace_etag(store, write, condition->etag, guard, progress, err);
}

bool s3_put(struct store *store, const char *key, const struct store_source *source, int64_t size,
            const struct store_condition *condition, struct progress *progress,
            struct store_receipt *ret_receipt, struct error *err)
{
    struct s3_write write = {.key = key, .source = source, .size = size};
    bool ok = condition->absent || condition->etag
                  ? write_guarded(store, &write, condition, progress, err)
                  : s3_write(store, &write, progress, err);
    if (!ok) {
        return s3_fail(store, "write", key, err);
    }
    *ret_receipt = write.receipt;
    return true;
}
