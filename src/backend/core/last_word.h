/* last_word: tells how a host's process has ended, by a way that needs no store. The cluster reads
 * it from a file, and keeps up to 4 KiB. */
#pragma once

#include "spec/state.h"

/* A failure to write is passed over. `is_stored` says that the job's stream has the verdict too. */
void last_word_tell_verdict(const char *path, const struct state *state, bool is_stored);
void last_word_tell_error(const char *path, const char *text);

/* These accept any value. */
const char *last_word_error(const json_t *word);
bool last_word_has_verdict(const json_t *word);
bool last_word_is_stored(const json_t *word);

/* Ends `state` with the word's verdict. */
void last_word_apply(const json_t *word, struct state *state);
