#include "host/peer/barrier.h"

#include "base/mem.h"

struct barrier {
    struct peer_group *peers;
    const char *topic;
    json_t *answers;
    json_t *result;
};

static void on_message(size_t from, const json_t *body, void *arg)
{
    struct barrier *call = arg;
    json_t *answer = json_object_get(body, "Answer");
    if (answer) {
        json_array_set(call->answers, from, answer);
    } else if (from == 0 && !call->result) {
        call->result = json_incref(json_object_get(body, "Result"));
    }
}

struct barrier *barrier_new(struct peer_group *peers, const char *topic)
{
    struct barrier *call = xmalloc(sizeof(*call));
    *call = (struct barrier){.peers = peers, .topic = topic, .answers = json_array()};
    for (size_t i = 0; i < peer_group_size(peers); i++) {
        json_array_append_new(call->answers, json_null());
    }
    peer_group_subscribe(peers, topic, on_message, call);
    return call;
}

void barrier_free(struct barrier *call)
{
    if (call) {
        peer_group_subscribe(call->peers, call->topic, NULL, NULL);
        json_decref(call->answers);
        json_decref(call->result);
        free(call);
    }
}

void barrier_answer(struct barrier *call, json_t *answer)
{
    peer_group_tell_leader(call->peers, call->topic, json_pack("{so}", "Answer", answer));
}

void barrier_close(struct barrier *call, json_t *result)
{
    peer_group_tell_all(call->peers, call->topic, json_pack("{so}", "Result", result));
}

bool barrier_lacks(const struct barrier *call, enum peer_presence presence)
{
    for (size_t i = 0; i < peer_group_size(call->peers); i++) {
        if (json_is_null(json_array_get(call->answers, i)) &&
            peer_group_presence(call->peers, i) == presence) {
            return true;
        }
    }
    return false;
}

const json_t *barrier_answers(const struct barrier *call)
{
    return call->answers;
}

const json_t *barrier_result(const struct barrier *call)
{
    return call->result;
}
