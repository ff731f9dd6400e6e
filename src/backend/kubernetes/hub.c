#include "backend/kubernetes/hub.h"

#include <string.h>

#include "backend/kubernetes/hub_members.h"
#include "backend/kubernetes/hub_protocol.h"
#include "base/str.h"
#include "base/units.h"
#include "host/attempt/attempt.h"

/* A job that has run waits this long for a node in place of one that was taken away. */
#define REGATHER_TIMEOUT_MS DAY_MS

/* A wait that is shorter than this is no news. */
#define SAY_WAITING_MS (3 * SECOND_MS)

enum { STEP_MS = 500, STORING_STEP_MS = 10 };

struct backend_hub {
    struct hub_options options;
    struct hub_members members;
    struct loop_source *timer;
    struct backend_run *run; /* NULL between attempts */
};

struct host {
    struct member *present; /* these two are found anew for each step */
    struct member *fresh;   /* the newest that could start an attempt */
    int64_t missed_ms;      /* since when it has had no present pod, or 0 */
    bool is_destroyed;
    bool is_gone;
};

struct backend_run {
    struct backend_hub *hub;
    struct backend_options options;
    struct host *hosts;
    int64_t began_ms;
    int64_t ticket;      /* for the head that lets it start, or 0 */
    int64_t asked_ms;    /* when that was asked for */
    struct buf commands; /* that still hold for a pod that calls again */
    bool is_stopping;
};

static size_t host_count(const struct backend_run *run)
{
    return run->options.spec->hosts.len;
}

static bool has_started(const struct backend_run *run)
{
    return run->hub->members.started >= run->options.attempt;
}

static bool is_own(const struct backend_hub *hub, const struct member *member)
{
    return str_eq(member_says(member, "Pod"),
                  json_get_str(hub->options.orders, KEEPER_ORDERS_NODE));
}

/* Returns whether this pod is being taken away. */
static bool sort_members(struct backend_run *run)
{
    bool is_leaving = false;
    for (size_t i = 0; i < host_count(run); i++) {
        run->hosts[i].present = run->hosts[i].fresh = NULL;
    }
    VEC_EACH(item, &run->hub->members.all) {
        struct member *member = *item;
        struct host *host = member->report ? &run->hosts[member->host] : NULL;
        if (host && member_is_present(member)) {
            host->present = member;
        }
        if (host && member->is_ready && !member_is_leaving(member) &&
            (member->host > 0 || is_own(run->hub, member))) {
            host->fresh = member;
        }
        is_leaving |= is_own(run->hub, member) && member_is_leaving(member);
    }
    return is_leaving;
}

static void send_command(const struct member *member, char command)
{
    member_send(member, HUB_COMMAND, json_pack("{si}", "Command", command));
}

static char *how_lost(const struct backend_run *run, size_t index)
{
    const char *host = run->options.spec->hosts.items[index];
    SCOPED_JSON json_t *place = attempt_place(run->options.job_dir, run->options.attempt, host);
    const char *pod = json_get_str(place, "Node");
    return xasprintf("the pod%s%s of %s was lost, with whatever it had not stored: it was killed, "
                     "or its node went down",
                     pod ? " " : "", pod ?: "", host);
}

/* A pod that does not call may be starting its container again, unless it has been replaced. */
static bool is_lost(const struct backend_run *run, struct host *host)
{
    host->missed_ms = host->present ? 0 : host->missed_ms ?: clock_now_ms();
    return !host->present &&
           (host->fresh || host->is_destroyed ||
            clock_now_ms() - host->missed_ms >= run->options.spec->host_timeout_ms);
}

/* The last step: the run may be freed. */
static void watch(struct backend_run *run)
{
    size_t gone = 0;
    for (size_t i = 0; i < host_count(run); i++) {
        struct host *host = &run->hosts[i];
        if (!host->is_gone && (is_lost(run, host) || (host->present && host->present->is_ready))) {
            SCOPED(freep) char *lost = host->present ? NULL : how_lost(run, i);
            host->is_gone = true;
            run->options.on_gone(i, lost ?: member_says(host->present, "How"), run->options.arg);
        }
        gone += host->is_gone;
    }
    if (gone == host_count(run)) {
        run->options.on_end(BACKEND_ENDED, NULL, run->options.arg);
    }
}

static void launch(struct backend_run *run)
{
    json_t *addresses = json_array();
    json_t *names = json_array();
    for (size_t i = 0; i < host_count(run); i++) {
        json_array_append_new(addresses, json_text(member_says(run->hosts[i].fresh, "Address")));
        json_array_append_new(names, json_text(member_says(run->hosts[i].fresh, "Hostname")));
    }
    SCOPED_JSON json_t *start =
        json_pack("{si so so sb}", "Attempt", run->options.attempt, "Addresses", addresses,
                  "Hostnames", names, "HasRetries", run->options.has_retries);
    for (size_t i = 0; i < host_count(run); i++) {
        member_start(run->hosts[i].fresh, run->options.attempt, start);
    }
    run->hub->members.started = run->options.attempt;
}

/* NULL if no host lacks a pod. */
static char *name_missing(const struct backend_run *run)
{
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = host_count(run); i-- > 0;) {
        first = run->hosts[i].fresh ? first : run->options.spec->hosts.items[i];
        count += !run->hosts[i].fresh;
    }
    return count > 1 ? xasprintf("%s and %zu more", first, count - 1) : xstrdup(first);
}

/* The last step: the run may be freed. */
static void say_waiting(struct backend_run *run, const char *missing)
{
    const struct backend_options *options = &run->options;
    int64_t waited_ms = clock_now_ms() - run->began_ms;
    int64_t limit_ms = options->attempt > 1 ? REGATHER_TIMEOUT_MS : options->spec->start_timeout_ms;
    SCOPED(freep) char *trouble = missing ? NULL : stream_writer_trouble(run->hub->options.writer);
    SCOPED(freep)
    char *what = missing ? xasprintf("the pod of %s to call %s on port %d", missing,
                                     options->spec->hosts.items[0], HUB_PORT)
                         : xasprintf("the store: %s", trouble ?: "it is slow");
    if (waited_ms >= limit_ms) {
        SCOPED(freep)
        char *why = xasprintf("waited %s for %s%s", units_time(limit_ms).text, what,
                              missing ? "; the cluster may lack room for all pods at once, or a "
                                        "NetworkPolicy may part them; --start-timeout waits longer"
                                      : "");
        options->on_end(BACKEND_REFUSED, why, options->arg);
    } else if (clock_now_ms() - (missing ? run->began_ms : run->asked_ms) >= SAY_WAITING_MS) {
        SCOPED(freep) char *why = xasprintf("Waiting for %s", what);
        options->on_waiting(why, options->arg);
    }
}

/* The store must first have the attempt's number, so that a later keeper knows of it, and all the
 * hosts' files, which a new pod continues from their ends. The run may be freed. */
static void gather(struct backend_run *run)
{
    struct backend_hub *hub = run->hub;
    SCOPED(freep) char *missing = name_missing(run);
    if (!missing && (TAKE_AND_SET(hub->members.has_pieces, false) || !run->ticket)) {
        run->ticket = hub->options.on_starting(run->options.attempt, hub->options.arg);
        run->asked_ms = clock_now_ms();
    }
    if (!missing && stream_writer_has_stored(hub->options.writer, run->ticket)) {
        launch(run);
        return;
    }
    if (!missing) {
        loop_timer_set(hub->timer, STORING_STEP_MS);
    }
    say_waiting(run, missing);
}

static void step(void *arg)
{
    struct backend_hub *hub = arg;
    struct backend_run *run = hub->run;
    hub_members_expire(&hub->members, clock_now_ms());
    loop_timer_set(hub->timer, STEP_MS);
    if (!run) {
        return;
    }
    bool is_leaving = sort_members(run);
    if (has_started(run)) {
        watch(run);
    } else if (run->is_stopping) {
        run->options.on_end(BACKEND_CANCELLED, NULL, run->options.arg);
    } else if (is_leaving) {
        hub->options.on_leaving(hub->options.arg);
    } else {
        gather(run);
    }
}

static void on_change(struct member *member, void *arg)
{
    struct backend_hub *hub = arg;
    if (member && !member_is_present(member)) {
        send_command(member, COMMAND_ABANDON); /* it may have been cut off, and given up */
    } else if (member && hub->run && has_started(hub->run)) {
        for (size_t i = 0; i < hub->run->commands.len; i++) {
            send_command(member, hub->run->commands.data[i]);
        }
    }
    loop_timer_set(hub->timer, 0);
}

bool hub_start(struct loop *loop, const struct backend_options *options,
               struct backend_run **ret_run, struct error *err)
{
    (void)loop;
    struct backend_hub *hub = options->hub;
    if (!hub) {
        return error_set(err, ERROR_INVALID, "this job's keeper runs only in its first pod");
    }
    struct backend_run *run = xmalloc(sizeof(*run));
    *run =
        (struct backend_run){hub, *options, xcalloc(options->spec->hosts.len, sizeof(struct host)),
                             .began_ms = clock_now_ms()};
    *ret_run = hub->run = run;
    loop_timer_set(hub->timer, 0);
    return true;
}

void hub_send(struct backend_run *run, enum command command)
{
    run->is_stopping |= events_command_stops(command);
    loop_timer_set(run->hub->timer, 0);
    if (!has_started(run)) {
        return;
    }
    if (command != COMMAND_STACKS && !strchr(buf_str(&run->commands), (char)command)) {
        buf_add_char(&run->commands, (char)command);
    }
    VEC_EACH(member, &run->hub->members.all) {
        if (member_is_present(*member)) {
            send_command(*member, (char)command);
        }
    }
}

void hub_destroy(struct backend_run *run, size_t host)
{
    run->hosts[host].is_destroyed = true;
    VEC_EACH(member, &run->hub->members.all) {
        if (has_started(run) && member_is_present(*member) && (*member)->host == host) {
            member_send(*member, HUB_DESTROY, NULL);
        }
    }
}

void hub_free_run(struct backend_run *run)
{
    if (run) {
        run->hub->run = NULL;
        buf_done(&run->commands);
        free(run->hosts);
        free(run);
    }
}

bool hub_new(struct loop *loop, const struct hub_options *options, struct backend_hub **ret_hub,
             struct error *err)
{
    struct backend_hub *hub = xmalloc(sizeof(*hub));
    *hub = (struct backend_hub){
        .options = *options,
        .members = {&hub->options, options->started, .on_change = on_change, .arg = hub},
        .timer = loop_timer(loop, step, hub),
    };
    /* The pods ask the store, since a cluster's DNS remembers for half a minute that a name was not
     * there, or where it was. */
    const char *address = json_get_str(options->orders, KEEPER_ORDERS_ADDRESS) ?: "";
    struct progress progress;
    progress_init(&progress, options->spec->upload_timeout_ms);
    if (!hub_members_listen(&hub->members, loop, err) ||
        (options->spec->hosts.len > 1 &&
         !store_write(options->store, HUB_ADDRESS_KEY, address, strlen(address), NULL, &progress,
                      NULL, err))) {
        hub_free(hub);
        return false;
    }
    *ret_hub = hub;
    return true;
}

void hub_free(struct backend_hub *hub)
{
    VEC_EACH(member, &hub->members.all) {
        member_send(*member, HUB_END, NULL);
    }
    hub_members_done(&hub->members);
    loop_source_free(hub->timer);
    free(hub);
}
