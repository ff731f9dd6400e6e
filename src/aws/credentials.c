#include "aws/credentials.h"

#include <time.h>

#include "aws/chain.h"
#include "base/clock.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/str.h"
#include "sys/thread.h"

#define RENEW_AHEAD_MS (15 * MINUTE_MS)
#define REREAD_MS (5 * MINUTE_MS)
#define RETRY_MS (10 * SECOND_MS)
#define SHORTEST_WAIT_MS (3 * SECOND_MS)
#define WAIT_SLICE_NS 100000000

/* Those of one environment. It lasts as long as the process, since a fetch cannot be called off. */
struct cache {
    struct strv *env;     /* NULL for this process's own */
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t fetched;
    struct aws_credentials current;
    int64_t renew_at_ms;
    bool fetching;
    uint64_t fetches; /* that have ended */
    bool failed;      /* the last one */
    struct error failure;
};

static struct map caches; /* by the text of their environments */
static pthread_mutex_t caches_lock = PTHREAD_MUTEX_INITIALIZER;

static struct cache *cache_of(const struct strv *env)
{
    SCOPED(freep) char *text = env ? strv_join(env, "\n") : xstrdup("");
    pthread_mutex_lock(&caches_lock);
    struct cache *cache = map_get(&caches, text);
    if (!cache) {
        cache = xmalloc(sizeof(*cache));
        *cache =
            (struct cache){.lock = PTHREAD_MUTEX_INITIALIZER, .fetched = PTHREAD_COND_INITIALIZER};
        if (env) {
            cache->env = xcalloc(1, sizeof(*cache->env));
            strv_extend(cache->env, env->items);
        }
        map_put(&caches, text, cache);
    }
    pthread_mutex_unlock(&caches_lock);
    return cache;
}

bool credentials_equal(const struct aws_credentials *a, const struct aws_credentials *b)
{
    return str_eq(a->access_key, b->access_key) && str_eq(a->secret_key, b->secret_key) &&
           str_eq(a->token, b->token);
}

int64_t credentials_keep_ms(int64_t expires_ms, int64_t wall_ms)
{
    int64_t left_ms = expires_ms - wall_ms;
    if (expires_ms == 0) {
        return REREAD_MS;
    }
    /* Ones that seem dead on arrival are used all the same: our clock may be what is wrong. */
    return left_ms <= 0 ? RETRY_MS : MAX(left_ms - RENEW_AHEAD_MS, left_ms / 2);
}

static void *fetch(void *arg)
{
    struct cache *cache = arg;
    struct aws_credentials fresh = {0};
    struct error err = {0};
    bool ok = chain_fetch(cache->env, &fresh, &err);
    pthread_mutex_lock(&cache->lock);
    int64_t keep_ms = ok ? credentials_keep_ms(fresh.expires_ms, clock_wall_ms()) : RETRY_MS;
    if (ok) {
        aws_credentials_done(&cache->current);
        cache->current = fresh;
    } else if (cache->current.access_key && err.kind == ERROR_NOT_FOUND) {
        err.kind = ERROR_TRANSIENT; /* a source that was there is likely to be back */
    } else if (err.kind == ERROR_NOT_FOUND) {
        err.kind = ERROR_DENIED; /* callers would take it for a missing object */
    }
    cache->renew_at_ms = clock_now_ms() + keep_ms;
    cache->failed = !ok;
    cache->failure = err;
    cache->fetching = false;
    cache->fetches++;
    pthread_cond_broadcast(&cache->fetched);
    pthread_mutex_unlock(&cache->lock);
    return NULL;
}

static void start_fetch(struct cache *cache)
{
    if (!cache->fetching) {
        cache->fetching = true;
        pthread_detach(thread_start(fetch, cache));
    }
}

static bool await_fetch(struct cache *cache, struct progress *progress, struct error *err)
{
    int64_t began_ms = clock_now_ms();
    start_fetch(cache);
    for (uint64_t seen = cache->fetches; cache->fetches == seen;) {
        /* However short the idle timeout, there is time to learn that there are no credentials. */
        bool may_end = progress->cancelled || clock_now_ms() - began_ms > SHORTEST_WAIT_MS;
        if (may_end && !progress_check(progress, err)) {
            return error_wrap(err, "wait for AWS credentials");
        }
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec += (until.tv_nsec + WAIT_SLICE_NS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + WAIT_SLICE_NS) % 1000000000;
        pthread_cond_clockwait(&cache->fetched, &cache->lock, CLOCK_MONOTONIC, &until);
    }
    if (cache->failed) {
        *err = cache->failure;
    }
    return !cache->failed;
}

bool credentials_get(const struct strv *env, const struct aws_credentials *refused,
                     struct progress *progress, struct aws_credentials *ret_credentials,
                     struct error *err)
{
    struct cache *cache = cache_of(env);
    const struct aws_credentials *current = &cache->current;
    bool ok = true;
    pthread_mutex_lock(&cache->lock);
    if (!current->access_key || (refused && credentials_equal(refused, current))) {
        ok = await_fetch(cache, progress, err);
    } else if (clock_now_ms() >= cache->renew_at_ms) {
        start_fetch(cache);
    }
    if (ok) {
        *ret_credentials = (struct aws_credentials){
            .access_key = xstrdup(current->access_key),
            .secret_key = xstrdup(current->secret_key),
            .token = xstrdup(current->token),
            .origin = xstrdup(current->origin),
            .expires_ms = current->expires_ms,
        };
    }
    pthread_mutex_unlock(&cache->lock);
    return ok;
}
