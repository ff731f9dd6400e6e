#include "http/engine.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/str.h"
#include "base/vec.h"
#include "sys/proc.h"
#include "sys/thread.h"

enum {
    TICK_MS = 50,
    PULSE_MS = 75, /* with the ticks, that makes about ten a second */
    SILENT_MS = 1000,
    CROWD = 32,
    WANTED_DESCRIPTORS = 4096,
    EVENTS_AT_ONCE = 64,
};

#define DOORBELL UINT64_MAX

/* Kept connections. Those that were checked against different certificates must not mix. */
struct pool {
    struct engine *engine;
    uint32_t index;
    char *ca_file;
    struct tls_trust *trust;
    CURLM *multi;
    int64_t due_ms;          /* curl's timer */
    int64_t timed_out_at_ms; /* 0 if no exchange has */
    VEC(CURL *) idle;
};

struct exchanges {
    struct exchange **items;
    size_t len;
    size_t capacity;
};

struct engine {
    pthread_t thread;
    int epoll;
    int doorbell;
    atomic_bool is_asleep;
    atomic_bool has_mail;
    atomic_bool is_poked;
    atomic_bool is_ending;
    struct exchanges submitted; /* guarded by `lock` */

    /* Only the thread uses these. */
    int connections;
    VEC(struct pool *) pools;
    struct exchanges waiting; /* in the order in which they came */
    VEC(const struct budget_claim *) running;
    VEC(const struct budget_claim *) refused;
    bool may_admit; /* something has changed that the budget depends on */
    int64_t tick_at_ms;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards changes to these two */
static _Atomic(struct engine *) current;
static size_t holders;

static struct exchange *exchange_of(const struct budget_claim *claim)
{
    return (struct exchange *)((char *)claim - offsetof(struct exchange, claim));
}

static int on_socket(CURL *easy, curl_socket_t fd, int what, void *arg, void *is_known)
{
    struct pool *pool = arg;
    struct exchange *exchange = NULL;
    struct epoll_event event = {
        .events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0),
        .data.u64 = (uint64_t)pool->index << 32 | (uint32_t)fd,
    };
    if (what == CURL_POLL_REMOVE) {
        epoll_ctl(pool->engine->epoll, EPOLL_CTL_DEL, fd, NULL);
        return 0;
    }
    /* If the kernel refuses, the exchange times out. */
    epoll_ctl(pool->engine->epoll, is_known ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event);
    curl_multi_assign(pool->multi, fd, pool);
    if (curl_easy_getinfo(easy, CURLINFO_PRIVATE, &exchange) == CURLE_OK && exchange) {
        exchange->socket = fd;
    }
    return 0;
}

static int on_timer(CURLM *multi, long timeout_ms, void *arg)
{
    (void)multi;
    struct pool *pool = arg;
    pool->due_ms = timeout_ms < 0 ? NEVER_MS : clock_now_ms() + timeout_ms;
    return 0;
}

/* curl makes a socket pair for each multi handle, and older releases let it pass to our children.
 * It does not say which, but a socket whose other end is this process is no child's business. */
static void close_pairs_on_exec(void)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error ignored;
    (void)fs_list("/proc/self/fd", &names, &ignored);
    VEC_EACH(name, &names) {
        struct ucred peer;
        int64_t fd;
        if (str_to_int(*name, STDERR_FILENO + 1, INT32_MAX, &fd) && fcntl((int)fd, F_GETFD) == 0 &&
            getsockopt((int)fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
            peer.pid == getpid()) {
            fcntl((int)fd, F_SETFD, FD_CLOEXEC);
        }
    }
}

static struct pool *pool_for(struct engine *engine, const char *ca_file)
{
    VEC_EACH(pool, &engine->pools) {
        if (str_eq((*pool)->ca_file ?: "", ca_file ?: "")) {
            return *pool;
        }
    }
    struct pool *pool = xmalloc(sizeof(*pool));
    *pool = (struct pool){
        .engine = engine,
        .index = (uint32_t)engine->pools.len,
        .ca_file = xstrdup(ca_file),
        .trust = tls_trust_new(ca_file),
        .multi = mem_checked(curl_multi_init()),
        .due_ms = NEVER_MS,
    };
    close_pairs_on_exec();
    curl_multi_setopt(pool->multi, CURLMOPT_MAXCONNECTS,
                      (long)engine->connections + BUDGET_URGENT_RESERVE + BUDGET_FLOW_RESERVE);
    curl_multi_setopt(pool->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(pool->multi, CURLMOPT_SOCKETDATA, pool);
    curl_multi_setopt(pool->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(pool->multi, CURLMOPT_TIMERDATA, pool);
    VEC_PUSH(&engine->pools, pool);
    return pool;
}

static void pool_free(struct pool *pool)
{
    VEC_EACH(easy, &pool->idle) {
        curl_easy_cleanup(*easy);
    }
    free(pool->idle.items);
    curl_multi_cleanup(pool->multi);
    tls_trust_free(pool->trust);
    free(pool->ca_file);
    free(pool);
}

/* What silenced one connection, such as a router that forgot it, has likely silenced the others of
 * its time. Each would cost a timeout, so they are not used again. 0 is no limit. */
static long oldest_usable_s(const struct pool *pool, int64_t now_ms)
{
    return pool->timed_out_at_ms ? (now_ms - pool->timed_out_at_ms) / SECOND_MS + 1 : 0;
}

static void start(struct engine *engine, struct exchange *exchange, int64_t now_ms)
{
    struct pool *pool = exchange->pool = pool_for(engine, exchange->ca_file);
    exchange->easy = pool->idle.len > 0 ? pool->idle.items[--pool->idle.len] : exchange_easy_new();
    exchange->trust = pool->trust;
    exchange->socket = -1;
    exchange->active_at_ms = now_ms;
    exchange->has_started = true;
    exchange_configure(exchange, engine->running.len >= CROWD);
    curl_easy_setopt(exchange->easy, CURLOPT_MAXLIFETIME_CONN, oldest_usable_s(pool, now_ms));
    curl_multi_add_handle(pool->multi, exchange->easy);
    pool->due_ms = now_ms;
    VEC_PUSH(&engine->running, &exchange->claim);
    if (exchange->request->read && exchange->outgoing.put == 0) {
        exchange_tell(exchange, NEWS_RING);
    }
}

static void end(struct engine *engine, struct exchange *exchange, CURLcode code)
{
    struct pool *pool = exchange->pool;
    curl_multi_remove_handle(pool->multi, exchange->easy);
    curl_easy_setopt(exchange->easy, CURLOPT_HTTPHEADER, NULL);
    curl_easy_setopt(exchange->easy, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_setopt(exchange->easy, CURLOPT_PRIVATE, NULL);
    VEC_PUSH(&pool->idle, exchange->easy);
    VEC_EACH(claim, &engine->running) {
        if (*claim == &exchange->claim) {
            *claim = engine->running.items[--engine->running.len];
        }
    }
    if (exchange->has_timed_out) {
        pool->timed_out_at_ms = clock_now_ms();
    }
    engine->may_admit = true;
    exchange->code = code;
    exchange_tell(exchange, NEWS_ENDED);
}

static void act(struct pool *pool, curl_socket_t fd, int events)
{
    int count;
    curl_multi_socket_action(pool->multi, fd, events, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(pool->multi, &count));) {
        struct exchange *exchange = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &exchange);
        end(pool->engine, exchange, message->data.result);
    }
}

static enum priority priority_of(const struct exchange *exchange)
{
    const struct progress *progress = exchange->request->progress;
    return progress ? progress->priority : PRIORITY_NORMAL;
}

static void take_mail(struct engine *engine, int64_t now_ms)
{
    pthread_mutex_lock(&lock);
    VEC_EACH(exchange, &engine->submitted) {
        (*exchange)->pulse_at_ms = now_ms + PULSE_MS;
        VEC_PUSH(&engine->waiting, *exchange);
        engine->may_admit = true;
    }
    engine->submitted.len = 0;
    pthread_mutex_unlock(&lock);
}

static void answer_pokes(struct engine *engine)
{
    for (size_t i = engine->running.len; i-- > 0;) {
        struct exchange *exchange = exchange_of(engine->running.items[i]);
        CURLcode code = exchange->is_abandoned ? CURLE_ABORTED_BY_CALLBACK : CURLE_OK;
        if (code == CURLE_OK && exchange->may_resume) {
            exchange->may_resume = false;
            exchange->claim.is_paused = false;
            code = curl_easy_pause(exchange->easy, CURLPAUSE_CONT);
        }
        if (code != CURLE_OK) {
            end(engine, exchange, code);
        }
    }
    engine->may_admit = true;
}

/* Remembering the flows that were refused keeps a long queue cheap. */
static bool is_admitted(struct engine *engine, struct budget_claim *claim)
{
    VEC_EACH(refused, &engine->refused) {
        if (budget_is_same_flow(*refused, claim)) {
            return false;
        }
    }
    claim->lane =
        budget_admit(claim, engine->running.items, engine->running.len, engine->connections);
    if (claim->lane == BUDGET_WAIT) {
        VEC_PUSH(&engine->refused, claim);
    }
    return claim->lane != BUDGET_WAIT;
}

static void admit(struct engine *engine, int64_t now_ms)
{
    struct exchanges *waiting = &engine->waiting;
    for (int priority = PRIORITY_URGENT; priority >= PRIORITY_BACKGROUND; priority--) {
        size_t kept = 0;
        engine->refused.len = 0;
        for (size_t i = 0; i < waiting->len; i++) {
            struct exchange *exchange = waiting->items[i];
            exchange->claim.priority = priority_of(exchange);
            if (exchange->is_abandoned) {
                exchange->code = CURLE_ABORTED_BY_CALLBACK;
                exchange_tell(exchange, NEWS_ENDED);
            } else if (exchange->claim.priority == priority &&
                       is_admitted(engine, &exchange->claim)) {
                start(engine, exchange, now_ms);
            } else {
                waiting->items[kept++] = exchange;
            }
        }
        waiting->len = kept;
    }
}

static void pulse(struct exchange *exchange, int64_t now_ms)
{
    if (now_ms >= exchange->pulse_at_ms) {
        exchange->pulse_at_ms = now_ms + PULSE_MS;
        if (exchange->has_started) {
            exchange_measure(exchange, now_ms);
            exchange->claim.is_silent = now_ms - exchange->active_at_ms >= SILENT_MS;
        }
        exchange_tell(exchange, NEWS_PULSE);
    }
}

static void tick(struct engine *engine, int64_t now_ms)
{
    VEC_EACH(claim, &engine->running) {
        pulse(exchange_of(*claim), now_ms);
    }
    VEC_EACH(exchange, &engine->waiting) {
        pulse(*exchange, now_ms);
    }
    engine->tick_at_ms = now_ms + TICK_MS;
    engine->may_admit = true;
}

/* Does all that is due, and returns how long epoll may wait. */
static int catch_up(struct engine *engine)
{
    int64_t now_ms = clock_now_ms();
    if (atomic_exchange(&engine->has_mail, false)) {
        take_mail(engine, now_ms);
    }
    if (atomic_exchange(&engine->is_poked, false)) {
        answer_pokes(engine);
    }
    if (now_ms >= engine->tick_at_ms) {
        tick(engine, now_ms);
    }
    if (TAKE_AND_SET(engine->may_admit, false)) {
        admit(engine, now_ms);
    }
    int64_t due_ms = engine->tick_at_ms;
    VEC_EACH(slot, &engine->pools) {
        struct pool *pool = *slot;
        if (pool->due_ms <= clock_now_ms()) {
            long timeout_ms = -1;
            act(pool, CURL_SOCKET_TIMEOUT, 0);
            /* Our clock is coarser than curl's, so its timer may not have run out after all. */
            curl_multi_timeout(pool->multi, &timeout_ms);
            on_timer(pool->multi, timeout_ms, pool);
        }
        due_ms = MIN(due_ms, pool->due_ms);
    }
    if (engine->running.len == 0 && engine->waiting.len == 0) {
        return -1;
    }
    return engine->may_admit ? 0 : (int)MAX(due_ms - clock_now_ms(), 0);
}

static void *run(void *arg)
{
    struct engine *engine = arg;
    engine->connections = engine_connections();
    while (!engine->is_ending) {
        struct epoll_event events[EVENTS_AT_ONCE];
        int timeout_ms = catch_up(engine);
        engine->is_asleep = true;
        bool is_called = engine->has_mail || engine->is_poked || engine->is_ending;
        int count = epoll_wait(engine->epoll, events, EVENTS_AT_ONCE, is_called ? 0 : timeout_ms);
        engine->is_asleep = false;
        for (const struct epoll_event *event = events; event < events + count; event++) {
            if (event->data.u64 != DOORBELL) {
                act(engine->pools.items[event->data.u64 >> 32], (int)(uint32_t)event->data.u64,
                    (event->events & (EPOLLIN | EPOLLHUP) ? CURL_CSELECT_IN : 0) |
                        (event->events & EPOLLOUT ? CURL_CSELECT_OUT : 0) |
                        (event->events & EPOLLERR ? CURL_CSELECT_IN | CURL_CSELECT_OUT : 0));
            }
        }
    }
    /* Closing a TLS connection writes to it, and only this thread is sure to block SIGPIPE. */
    VEC_EACH(pool, &engine->pools) {
        pool_free(*pool);
    }
    free(engine->pools.items);
    return NULL;
}

static void call(struct engine *engine, atomic_bool *reason)
{
    *reason = true;
    if (atomic_exchange(&engine->is_asleep, false)) {
        eventfd_write(engine->doorbell, 1);
    }
}

/* The child has no such thread, and the connections are still its parent's. */
static void forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    current = NULL;
}

static void set_up_process(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    pthread_atfork(NULL, NULL, forget_in_child);
}

int engine_connections(void)
{
    return budget_connections(proc_allow_files(WANTED_DESCRIPTORS));
}

void engine_start_library(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_process);
}

static struct engine *engine_new(struct error *err)
{
    engine_start_library();
    SCOPED(fd_close) int epoll = epoll_create1(EPOLL_CLOEXEC);
    SCOPED(fd_close) int doorbell = epoll < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    /* Each write is an edge, so the doorbell is never read. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u64 = DOORBELL};
    if (doorbell < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, doorbell, &event) < 0) {
        (void)error_errno(err, errno, "start the loop for requests");
        err->kind = ERROR_TRANSIENT;
        return NULL;
    }
    struct engine *engine = xmalloc(sizeof(*engine));
    *engine = (struct engine){.epoll = TAKE_FD(epoll), .doorbell = TAKE_FD(doorbell)};
    return engine;
}

static void engine_free(struct engine *engine)
{
    call(engine, &engine->is_ending);
    pthread_join(engine->thread, NULL);
    close(engine->epoll);
    close(engine->doorbell);
    free(engine->submitted.items);
    free(engine->waiting.items);
    free(engine->running.items);
    free(engine->refused.items);
    free(engine);
    ring_trim();
}

void engine_hold(void)
{
    pthread_mutex_lock(&lock);
    holders++;
    pthread_mutex_unlock(&lock);
}

void engine_release(void)
{
    pthread_mutex_lock(&lock);
    struct engine *unused = --holders == 0 ? atomic_exchange(&current, NULL) : NULL;
    pthread_mutex_unlock(&lock);
    if (unused) {
        engine_free(unused);
    }
}

/* FNV-1a of the scheme, the host and the port. */
static uint64_t host_of(const char *url)
{
    const char *host = strstr(url, "://") ?: url;
    const char *end = host + strspn(host, ":/");
    end += strcspn(end, "/?#");
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *c = url; c < end; c++) {
        hash = (hash ^ (unsigned char)*c) * 0x100000001b3;
    }
    return hash;
}

bool engine_submit(struct exchange *exchange, struct error *err)
{
    const struct http_request *request = exchange->request;
    exchange->claim = (struct budget_claim){
        .flow = request->progress ?: (const void *)exchange,
        .host = host_of(request->url),
        .units = budget_units(MAX(request->body_len, request->expected_bytes)),
    };
    pthread_mutex_lock(&lock);
    struct engine *engine = current;
    if (!engine && (engine = engine_new(err))) {
        current = engine;
        engine->thread = thread_start(run, engine);
    }
    if (engine) {
        VEC_PUSH(&engine->submitted, exchange);
    }
    pthread_mutex_unlock(&lock);
    if (engine) {
        call(engine, &engine->has_mail);
    }
    return engine != NULL;
}

void engine_poke(void)
{
    struct engine *engine = current;
    call(engine, &engine->is_poked);
}
