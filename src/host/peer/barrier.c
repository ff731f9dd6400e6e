#include "host/peer/barrier.h"

#include "base/mem.h"

struct rollcall {
    struct crew *crew;
    const char *topic;
    json_t *answers;
    json_t *result;
};

static void on_message(size_t from, const json_t *body, void *arg)
{
    struct rollcall *call = arg;
    json_t *answer = json_object_get(body, "Answer");
    if (answer) {
        json_array_set(call->answers, from, answer);
    } else if (from == 0 && !call->result) {
        call->result = json_incref(json_object_get(body, "Result"));
    }
}

struct rollcall *rollcall_new(struct crew *crew, const char *topic)
{
    struct rollcall *call = xmalloc(sizeof(*call));
    *call = (struct rollcall){.crew = crew, .topic = topic, .answers = json_array()};
    for (size_t i = 0; i < crew_size(crew); i++) {
        json_array_append_new(call->answers, json_null());
    }
    crew_subscribe(crew, topic, on_message, call);
    return call;
}

void rollcall_free(struct rollcall *call)
{
    if (call) {
        crew_subscribe(call->crew, call->topic, NULL, NULL);
        json_decref(call->answers);
        json_decref(call->result);
        free(call);
    }
}

void rollcall_answer(struct rollcall *call, json_t *answer)
{
    crew_tell_leader(call->crew, call->topic, json_pack("{so}", "Answer", answer));
}

void rollcall_close(struct rollcall *call, json_t *result)
{
    crew_tell_all(call->crew, call->topic, json_pack("{so}", "Result", result));
}

bool rollcall_lacks(const struct rollcall *call, enum crew_presence presence)
{
    for (size_t i = 0; i < crew_size(call->crew); i++) {
        if (json_is_null(json_array_get(call->answers, i)) &&
            crew_presence(call->crew, i) == presence) {
            return true;
        }
    }
    return false;
}

const json_t *rollcall_answers(const struct rollcall *call)
{
    return call->answers;
}

const json_t *rollcall_result(const struct rollcall *call)
{
    return call->result;
}
