#include "backend/core/last_word.h"

#include <string.h>

#include "base/fs.h"
#include "base/own_secrets.h"
#include "base/utf8.h"
#include "spec/events.h"

enum { WORD_MAX_BYTES = 4000 };

/* The text is halved until the whole fits, since a word that the cluster cuts is no JSON. */
static void tell(const char *path, json_t *word, const char *key, const char *text)
{
    SCOPED(freep) char *line = NULL;
    for (size_t characters = STATE_REASON_MAX; !line || strlen(line) > WORD_MAX_BYTES;
         characters /= 2) {
        SCOPED(freep) char *cut = xstrndup(text, utf8_prefix(text, characters));
        json_set_str(word, key, cut);
        free(TAKE_AND_SET(line, json_compact(word)));
    }
    struct error ignored;
    fs_write(path, line, strlen(line), 0666, &ignored);
    json_decref(word);
}

void last_word_tell_verdict(const char *path, const struct state *state, bool is_stored)
{
    json_t *word = json_pack("{ss ss si si sb sI sb}", "Status", state_status_name(state->status),
                             "Secondary", state_current(state)->status, "Attempt", state->attempt,
                             "ExitCode", state->exit_code, "ModelStored", state->model_stored,
                             "EndedMs", (json_int_t)state->ended_ms, "Stored", is_stored);
    tell(path, word, "Message", state_current(state)->message);
}

void last_word_tell_error(const char *path, const char *text)
{
    SCOPED(freep) char *masked = own_secrets_mask(text);
    tell(path, json_object(), "Error", masked);
}

const char *last_word_error(const json_t *word)
{
    return json_get_str(word, "Error");
}

static enum job_status status_of(const json_t *word)
{
    enum job_status status = JOB_IN_PROGRESS;
    state_status_parse(json_get_str(word, "Status"), &status);
    return status;
}

bool last_word_has_verdict(const json_t *word)
{
    return state_has_ended(&(struct state){.status = status_of(word)});
}

bool last_word_is_stored(const json_t *word)
{
    return json_get_bool(word, "Stored");
}

void last_word_apply(const json_t *word, struct state *state)
{
    state_take_field(state, FIELD_TRANSFER, NULL);
    state->attempt = (int)json_get_int(word, "Attempt", state->attempt);
    state->exit_code = (int)json_get_int(word, "ExitCode", 0);
    state->model_stored = json_get_bool(word, "ModelStored");
    state_end(state, status_of(word), json_get_str(word, "Secondary") ?: "",
              json_get_str(word, "Message") ?: "", json_get_int(word, "EndedMs", 0));
}
