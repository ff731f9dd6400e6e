#include "observe/failure/root_cause_hosts.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"
#include "observe/failure/diagnoser.h"
#include "observe/failure/reason.h"

enum { LISTED_MAX = 20, NAMED_MAX = 8 };

/* An error that may have ended nothing counts in full if it came this shortly before another. */
#define FRESH_MS (30 * SECOND_MS)

/* A lower tier wins whatever the times. */
enum tier { TIER_FAULT, TIER_STALE, TIER_LINK, TIER_TIMEOUT, TIER_LOST, TIER_BYSTANDER };

/* Within a tier the earliest wins. A kill is noticed later than the errors that it causes, and a
 * bare exit code says less than an error of the same moment. The first row is the default. */
static const struct grade {
    const char *name;
    enum tier tier;
    int64_t handicap_ms;
} grades[] = {
    {"error", TIER_FAULT, 0},    {"kill", TIER_FAULT, -SECOND_MS}, {"exit", TIER_FAULT, SECOND_MS},
    {"doubtful", TIER_STALE, 0}, {"link", TIER_LINK, 0},           {"timeout", TIER_TIMEOUT, 0},
    {"lost", TIER_LOST, 0},      {"bystander", TIER_BYSTANDER, 0},
};

struct writer_lock {
    enum tier tier;
    int64_t time_ms;
    int64_t suspicion; /* between hosts that tell of one stall, the lowest knows best */
};

static const char *clue(const json_t *diagnosis, const char *key)
{
    return json_get_str(json_object_get(diagnosis, "Clue"), key);
}

static struct writer_lock claim_of(const json_t *diagnosis)
{
    const struct grade *grade = grades;
    for (size_t i = 0; i < ARRAY_LEN(grades); i++) {
        grade = str_eq(grades[i].name, clue(diagnosis, "Grade")) ? &grades[i] : grade;
    }
    int64_t never_ms = INT64_MAX / 2;
    int64_t time_ms = MIN(MAX(json_get_int(diagnosis, "TimeMs", never_ms), 0), never_ms);
    return (struct writer_lock){
        grade->tier, time_ms + grade->handicap_ms,
        json_get_int(json_object_get(diagnosis, "Clue"), "Suspicion", INT32_MAX)};
}

static bool outweighs(struct writer_lock a, struct writer_lock b)
{
    if (a.tier != b.tier) {
        return a.tier < b.tier;
    }
    return a.time_ms != b.time_ms ? a.time_ms < b.time_ms : a.suspicion < b.suspicion;
}

/* Stale claims from `fresh_ms` on count as faults. Returns the size of the array if it has none. */
static size_t strongest(const json_t *diagnoses, int64_t fresh_ms)
{
    size_t found = json_array_size(diagnoses);
    struct writer_lock best = {TIER_BYSTANDER, INT64_MAX, 0};
    size_t i;
    const json_t *diagnosis;
    json_array_foreach(diagnoses, i, diagnosis) {
        struct writer_lock claim = claim_of(diagnosis);
        if (claim.tier == TIER_STALE && claim.time_ms >= fresh_ms) {
            claim.tier = TIER_FAULT;
        }
        if (json_get_str(diagnosis, "Reason") && outweighs(claim, best)) {
            best = claim;
            found = i;
        }
    }
    return found;
}

/* mpirun tells on the first host of a rank that ran on another, where the evidence is. */
static void weigh_at_the_scene(json_t *result, const json_t *diagnoses)
{
    const char *scene = json_get_str(result, "Host");
    const json_t *saved = json_object_get(json_object_get(result, "Clue"), "Phrase");
    if (!scene || !saved || str_eq(scene, clue(result, "Witness")) ||
        str_eq(json_get_str(saved, "Kind"), "effect")) {
        return;
    }
    size_t i;
    const json_t *other;
    json_array_foreach(diagnoses, i, other) {
        const json_t *evidence = json_object_get(other, "Evidence");
        if (evidence && str_eq(clue(other, "Witness"), scene)) {
            SCOPED(reason_done) struct reason reason = reason_load(saved);
            reason_weigh(&reason, evidence);
            reason_publish(&reason, result);
            json_object_set_new(result, "Evidence", json_deep_copy(evidence));
            return;
        }
    }
}

/* Each of these describes a host that is suspect in its way, or returns NULL. */
typedef char *suspect_text(const json_t *item);

static char *has_finished(const json_t *item)
{
    int64_t rank = json_get_int(json_object_get(item, "Clue"), "Finisher", -1);
    return rank < 0
               ? xstrdup(json_string_value(item))
               : xasprintf("%s (rank %lld)", clue(item, "Witness") ?: "a host", (long long)rank);
}

static char *is_silent(const json_t *item)
{
    SCOPED(freep) char *finished = has_finished(item);
    const char *place = clue(item, "Whereabouts");
    if (finished || claim_of(item).tier != TIER_BYSTANDER) {
        return NULL;
    }
    const char *host = clue(item, "Witness") ?: "a host";
    return place ? xasprintf("%s (%s)", host, place) : xstrdup(host);
}

static void name_suspects(json_t *result, const json_t *diagnoses, const char *before,
                          suspect_text *describe)
{
    SCOPED(buf_done) struct buf reason = {0};
    buf_add_str(&reason, json_get_str(result, "Reason"));
    size_t count = 0;
    size_t i;
    const json_t *item;
    json_array_foreach(diagnoses, i, item) {
        SCOPED(freep) char *text = describe(item);
        if (text && count++ < NAMED_MAX) {
            buf_printf(&reason, "%s %s", count > 1 ? "," : before, text);
        }
    }
    if (count > NAMED_MAX) {
        buf_printf(&reason, " and %zu more", count - NAMED_MAX);
    }
    json_object_set_new(result, "Reason", reason_cut(buf_str(&reason), DIAGNOSER_REASON_MAX));
}

static bool is_listed(const json_t *list, const json_t *line)
{
    size_t i;
    const json_t *item;
    json_array_foreach(list, i, item) {
        if (json_equal(item, line)) {
            return true;
        }
    }
    return false;
}

/* Lists the other hosts' reasons that are effects, or those that are not. */
static void list_others(json_t *result, const json_t *diagnoses, size_t picked, bool effects)
{
    const char *key = effects ? "Effects" : "Others";
    const char *own = json_get_str(json_array_get(diagnoses, picked), "Reason");
    json_t *list = json_array();
    json_array_extend(list, json_object_get(result, key));
    size_t room = json_array_size(list) + LISTED_MAX;
    size_t left_out = 0;
    size_t i;
    const json_t *other;
    json_array_foreach(diagnoses, i, other) {
        const char *reason = json_get_str(other, "Reason");
        enum tier tier = claim_of(other).tier;
        if (!reason || str_eq(reason, own) || str_eq(json_get_str(other, "Kind"), "stall") ||
            tier == TIER_BYSTANDER || (tier >= TIER_LINK) != effects) {
            continue;
        }
        const char *text = diagnoser_bare(reason);
        SCOPED_JSON json_t *line =
            reason_cut(str_after(text, REASON_UNKNOWN ": ") ?: text, DIAGNOSER_LEAD_MAX);
        if (json_array_size(list) == room) {
            left_out++;
        } else if (!is_listed(list, line)) {
            json_array_append(list, line);
        }
    }
    if (left_out > 0) {
        json_array_append_new(list, json_sprintf("and those of %zu more hosts", left_out));
    }
    json_object_set_new(result, key, list);
}

json_t *root_cause_hosts_pick(const json_t *diagnoses, size_t *ret_index)
{
    size_t index = strongest(diagnoses, INT64_MAX);
    if (index == json_array_size(diagnoses)) {
        return NULL;
    }
    struct writer_lock claim = claim_of(json_array_get(diagnoses, index));
    if (claim.tier == TIER_FAULT) {
        index = strongest(diagnoses, claim.time_ms - FRESH_MS);
    }
    json_t *result = json_deep_copy(json_array_get(diagnoses, index));
    weigh_at_the_scene(result, diagnoses);
    /* Where hosts tell only of a wait or a lost connection, one that tells of neither is suspect.
     */
    if (claim.tier >= TIER_LINK && claim.tier <= TIER_LOST) {
        name_suspects(result, diagnoses, "; the script exited with code 0 on", has_finished);
    }
    if (claim.tier == TIER_TIMEOUT || claim.tier == TIER_LOST) {
        name_suspects(result, diagnoses, "; no error came from", is_silent);
    }
    list_others(result, diagnoses, index, true);
    list_others(result, diagnoses, index, false);
    json_object_del(result, "Clue");
    if (ret_index) {
        *ret_index = index;
    }
    return result;
}

json_t *root_cause_hosts_of_host(const char *host, const char *reason, int64_t last_heard_wall_ms)
{
    return json_pack("{ss so so so sI}", "Kind", "host", "Host", json_text(host), "Cause",
                     json_text(reason), "Reason", json_text(reason), "TimeMs",
                     (json_int_t)last_heard_wall_ms);
}
