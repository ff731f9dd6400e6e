#include "backend/kubernetes/hub_members.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "backend/kubernetes/hub_protocol.h"
#include "backend/stream/piece.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "formats/metricfile.h"
#include "sys/proc.h"

enum { SPARE_FILES = 512 };

bool member_is_present(const struct member *member)
{
    return member->attempt > 0 && member->attempt == member->members->started;
}

bool member_is_leaving(const struct member *member)
{
    return json_get_bool(member->report, "IsLeaving");
}

const char *member_says(const struct member *member, const char *key)
{
    return json_get_str(member->report, key) ?: "";
}

void member_send(const struct member *member, const char *type, json_t *message)
{
    SCOPED_JSON json_t *whole = message ?: json_object();
    json_set_str(whole, "Type", type);
    link_send(member->link, whole);
}

static struct host_paths paths_of(const struct member *member)
{
    return host_paths_of(member->members->options->spec->hosts.items[member->host],
                         member->attempt);
}

static json_t *sizes_of(const struct member *member)
{
    SCOPED(host_paths_done) struct host_paths paths = paths_of(member);
    const char *const all[] = {paths.log, paths.metrics, paths.events};
    json_t *sizes = json_object();
    for (size_t i = 0; i < ARRAY_LEN(all); i++) {
        SCOPED(freep) char *path = path_join(member->members->options->job_dir, all[i]);
        struct stat st;
        json_set_int(sizes, all[i], stat(path, &st) == 0 ? st.st_size : 0);
    }
    return sizes;
}

static void note_series(size_t series, const struct metric_point *point, void *list)
{
    if (series == json_array_size(list)) {
        json_array_append_new(list, json_pack("[is]", point->source, point->name));
    }
}

static json_t *series_of(const struct member *member)
{
    SCOPED(host_paths_done) struct host_paths paths = paths_of(member);
    SCOPED(freep) char *path = path_join(member->members->options->job_dir, paths.metrics);
    SCOPED(metricfile_reader_freep) struct metricfile_reader *reader = metricfile_reader_new(path);
    json_t *list = json_array();
    struct error told_by_readers;
    for (bool more = true;
         more && metricfile_read(reader, note_series, list, &more, &told_by_readers);) {
    }
    return list;
}

void member_start(struct member *member, int attempt, json_t *start)
{
    bool is_new = !member_is_present(member);
    member->attempt = attempt;
    member->is_ready = false;
    json_t *own = json_copy(start);
    if (is_new) {
        log_info("%s is pod %s, on node %s",
                 member->members->options->spec->hosts.items[member->host],
                 member_says(member, "Pod"), member_says(member, "Node"));
        json_object_set_new(own, "Sizes", sizes_of(member));
        json_object_set_new(own, "Series", series_of(member));
    }
    member_send(member, HUB_START, own);
}

static void member_free(struct member *member)
{
    link_free(member->link);
    json_decref(member->report);
    free(member);
}

static void drop(struct member *member)
{
    struct hub_members *members = member->members;
    size_t kept = 0;
    VEC_EACH(other, &members->all) {
        if (*other != member) {
            members->all.items[kept++] = *other;
        }
    }
    members->all.len = kept;
    member_free(member);
    members->on_change(NULL, members->arg);
}

/* The stream comes first: what the keeper has read must also be there for the next one. */
static bool take_files(struct member *member, const json_t *report, struct error *err)
{
    const struct hub_options *options = member->members->options;
    SCOPED(buf_done) struct buf pieces = {0};
    size_t used = 0;
    if (!hub_protocol_decode(json_object_get(report, "Pieces"), &pieces)) {
        return error_set(err, ERROR_CORRUPT, "its report is damaged");
    }
    if (pieces.len > 0 &&
        (!stream_writer_add(options->writer, &pieces, err) ||
         !piece_apply_all(pieces.data, pieces.len, options->job_dir, &used, err))) {
        return false;
    }
    member->members->has_pieces |= pieces.len > 0;
    if (json_get_bool(report, "Pulse")) {
        SCOPED(host_paths_done) struct host_paths paths = paths_of(member);
        SCOPED(freep) char *events = path_join(options->job_dir, paths.events);
        utimensat(AT_FDCWD, events, NULL, 0);
    }
    return true;
}

/* A pod whose container has started again calls before its old link is seen to be dead. */
static void drop_twin(const struct member *member)
{
    VEC_EACH(other, &member->members->all) {
        if (*other != member && str_eq(member_says(*other, "Pod"), member_says(member, "Pod"))) {
            drop(*other);
            return;
        }
    }
}

static void on_report(struct link *link, const json_t *report, void *arg)
{
    (void)link;
    struct member *member = arg;
    struct hub_members *members = member->members;
    const struct strv *hosts = &members->options->spec->hosts;
    bool is_first = !member->report;
    int attempt = (int)json_get_int(report, "Attempt", 0);
    member->heard_ms = clock_now_ms();
    member->host = is_first ? (size_t)json_get_int(report, "Host", -1) : member->host;
    member->attempt = is_first ? attempt : member->attempt;
    struct error err;
    if (member->host >= hosts->len) {
        drop(member);
        return;
    }
    if (member_is_present(member) && !take_files(member, report, &err)) {
        log_warning("take the files of %s: %s", hosts->items[member->host], err.text);
        drop(member);
        return;
    }
    json_decref(TAKE_AND_SET(member->report, json_copy((json_t *)report)));
    json_object_del(member->report, "Pieces");
    /* A report may have crossed the order to start. */
    bool is_ready = json_get_bool(report, "IsReady") && attempt == member->attempt;
    bool has_changed = TAKE_AND_SET(member->is_ready, is_ready) != is_ready;
    member_send(member, HUB_ANSWER,
                is_first && member_is_present(member) ? json_pack("{so}", "Sizes", sizes_of(member))
                                                      : NULL);
    if (is_first) {
        drop_twin(member);
    }
    if (is_first || has_changed) {
        members->on_change(is_first ? member : NULL, members->arg);
    }
}

static void on_open(struct link *link, void *arg)
{
    struct hub_members *members = arg;
    struct member *member = xmalloc(sizeof(*member));
    *member = (struct member){members, link, .heard_ms = clock_now_ms()};
    VEC_PUSH(&members->all, member);
    link_set_arg(link, member);
}

static void on_close(struct link *link, const struct error *why, void *member)
{
    (void)link, (void)why;
    drop(member);
}

bool hub_members_listen(struct hub_members *members, struct loop *loop, struct error *err)
{
    static const struct link_handlers handlers = {on_open, on_report, on_close};
    const struct link_options options = {
        json_get_str(members->options->orders, KEEPER_ORDERS_SECRET), HUB_PURPOSE, &handlers,
        members};
    proc_allow_files(2 * members->options->spec->hosts.len + SPARE_FILES);
    return link_listen(loop, NULL, HUB_PORT, &options, &members->listener, err);
}

void hub_members_expire(struct hub_members *members, int64_t now_ms)
{
    int64_t limit_ms = MAX(members->options->spec->host_timeout_ms, 5 * HUB_BEAT_MS);
    for (size_t i = members->all.len; i-- > 0;) {
        if (now_ms - members->all.items[i]->heard_ms > limit_ms) {
            drop(members->all.items[i]);
        }
    }
}

void hub_members_done(struct hub_members *members)
{
    link_listener_free(members->listener);
    VEC_EACH(member, &members->all) {
        member_free(*member);
    }
    free(members->all.items);
}
