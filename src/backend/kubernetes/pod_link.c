#include "backend/kubernetes/pod_link.h"

#include "backend/kubernetes/hub_protocol.h"
#include "base/log.h"
#include "base/random.h"
#include "base/str.h"
#include "net/link.h"

#define LOOKUP_TIMEOUT_MS (10 * SECOND_MS)
#define AWAY_MS (5 * SECOND_MS)
#define COMPLAIN_MS MINUTE_MS

enum {
    LOOK_MS = 100,
    FIRST_DIAL_PAUSE_MS = 20,
    LAST_DIAL_PAUSE_MS = 1000,
    PAUSE_MS_PER_HOST = 4, /* so that many pods flood neither the hub nor the store */
    ADDRESS_MAX_BYTES = 64,
};

struct pod_link {
    struct loop *loop;
    struct pod_link_options options;
    struct loop_source *dial_timer;
    struct loop_source *look_timer;
    int64_t dial_pause_ms;
    int64_t lost_ms; /* since when there is no open link, or 0 */
    bool has_complained;
    struct buf address; /* a lookup's thread has this and the next, while there is no link */
    struct error trouble;

    struct link *link;
    bool is_answered; /* ever, on this link */
    bool awaits_answer;
    json_t *last; /* report, without its pieces */
    int64_t sent_ms;
};

static int64_t spread_ms(const struct pod_link *link)
{
    return PAUSE_MS_PER_HOST * (int64_t)link->options.spec->hosts.len;
}

static void dial_later(struct pod_link *link)
{
    link_free(TAKE(link->link));
    link->is_answered = false;
    link->lost_ms = link->lost_ms ?: clock_now_ms();
    if (clock_now_ms() - link->lost_ms >= COMPLAIN_MS &&
        !TAKE_AND_SET(link->has_complained, true)) {
        log_warning("the job's first pod does not answer, or is not there yet: %s",
                    link->trouble.text);
    }
    int64_t jitter_ms = (int64_t)(random_number() % (uint64_t)spread_ms(link));
    loop_timer_set(link->dial_timer, link->dial_pause_ms + (link->options.store ? jitter_ms : 0));
    link->dial_pause_ms = MIN(2 * link->dial_pause_ms, LAST_DIAL_PAUSE_MS);
}

/* Until the first answer it is not known what the hub has, and so whether it has all. */
static void report(struct pod_link *link)
{
    SCOPED_JSON json_t *message = link->options.report(link->options.arg);
    SCOPED(buf_done) struct buf pieces = {0};
    if (!link->is_answered || file_feed_read(link->options.feed, &pieces)) {
        json_object_del(message, "IsReady");
    }
    if (link->is_answered && pieces.len == 0 && json_equal(message, link->last) &&
        clock_now_ms() - link->sent_ms < HUB_BEAT_MS) {
        return;
    }
    json_decref(TAKE_AND_SET(link->last, json_copy(message)));
    json_object_set_new(message, "Pieces", hub_protocol_encode(&pieces));
    link_send(link->link, message);
    link->awaits_answer = true;
    link->sent_ms = clock_now_ms();
}

static void look(void *arg)
{
    struct pod_link *link = arg;
    loop_timer_set(link->look_timer, LOOK_MS + spread_ms(link) / 2);
    if (link->lost_ms) {
        return;
    }
    if (!link->awaits_answer) {
        report(link);
    } else if (clock_now_ms() - link->sent_ms >
               MAX(link->options.spec->host_timeout_ms / 2, 5 * HUB_BEAT_MS)) {
        error_set(&link->trouble, ERROR_TRANSIENT, "it has gone silent");
        dial_later(link);
    }
}

static void on_open(struct link *open, void *arg)
{
    (void)open;
    struct pod_link *link = arg;
    link->lost_ms = 0;
    link->dial_pause_ms = FIRST_DIAL_PAUSE_MS;
    report(link);
}

/* Files that the hub does not ask for belong to an attempt that it has given up. */
static void on_message(struct link *open, const json_t *message, void *arg)
{
    (void)open;
    struct pod_link *link = arg;
    if (!str_eq(json_get_str(message, "Type"), HUB_ANSWER)) {
        link->options.on_message(message, link->options.arg);
        return;
    }
    const json_t *sizes = json_object_get(message, "Sizes");
    if (!TAKE_AND_SET(link->is_answered, true)) {
        sizes ? file_feed_rewind(link->options.feed, sizes) : file_feed_done(link->options.feed);
    }
    link->awaits_answer = false;
    loop_timer_set(link->look_timer, 0);
}

static void on_close(struct link *closed, const struct error *why, void *arg)
{
    (void)closed;
    struct pod_link *link = arg;
    link->trouble = *why;
    dial_later(link);
}

/* While the store is down, the last address is the best there is. */
static void look_up(void *arg)
{
    struct pod_link *link = arg;
    SCOPED(buf_done) struct buf address = {0};
    struct progress progress;
    progress_init(&progress, LOOKUP_TIMEOUT_MS);
    if (store_read(link->options.store, HUB_ADDRESS_KEY, ADDRESS_MAX_BYTES, &address, &progress,
                   NULL, &link->trouble)) {
        address = TAKE_AND_SET(link->address, address);
    }
}

static void dial_address(void *arg)
{
    static const struct link_handlers handlers = {on_open, on_message, on_close};
    struct pod_link *link = arg;
    const struct link_options options = {link->options.secret, HUB_PURPOSE, &handlers, link};
    if (link->address.len > 0) {
        link->link = link_dial(link->loop, link->address.data, HUB_PORT, &options);
    } else {
        dial_later(link);
    }
}

static void dial(void *arg)
{
    struct pod_link *link = arg;
    if (link->options.store) {
        loop_task(link->loop, look_up, dial_address, link);
    } else {
        dial_address(link);
    }
}

struct pod_link *pod_link_new(struct loop *loop, const struct pod_link_options *options)
{
    struct pod_link *link = xmalloc(sizeof(*link));
    *link = (struct pod_link){
        .loop = loop,
        .options = *options,
        .dial_timer = loop_timer(loop, dial, link),
        .look_timer = loop_timer(loop, look, link),
        .dial_pause_ms = FIRST_DIAL_PAUSE_MS,
        .lost_ms = clock_now_ms(),
    };
    buf_add_str(&link->address, options->store ? "" : "127.0.0.1");
    loop_timer_set(link->dial_timer, 0);
    loop_timer_set(link->look_timer, LOOK_MS);
    return link;
}

void pod_link_wake(struct pod_link *link)
{
    loop_timer_set(link->look_timer, 0);
}

bool pod_link_is_open(const struct pod_link *link)
{
    return !link->lost_ms;
}

bool pod_link_is_settled(const struct pod_link *link)
{
    if (link->lost_ms) {
        return clock_now_ms() - link->lost_ms >= AWAY_MS;
    }
    return !link->awaits_answer && json_get_bool(link->last, "IsReady") &&
           json_get_bool(link->last, "IsLeaving");
}
