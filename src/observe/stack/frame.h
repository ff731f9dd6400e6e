/* frame: describes a line of Python code in a stack, and tells which lines are the user's own.
 * Pure. */
#pragma once

#include <stdbool.h>

#include "base/json.h"

/* A frame is the JSON object {File, Line, Function}, and a stack is an array of them with the
 * newest call first. */

/* Reads `File "a.py", line 3, in f` as a traceback or faulthandler writes it, or returns NULL. */
json_t *frame_parse(const char *text);

/* `code_dirs` is NULL-terminated, or NULL. A file is the user's if it is below one of them, or is
 * relative, and in both cases is not in an installed package. */
bool frame_is_users(const json_t *frame, char *const *code_dirs);

/* The deepest frame of the user's. Failing that, the deepest that is in neither an installed
 * package nor Python's library; else NULL. */
const json_t *frame_deepest(const json_t *stack, char *const *code_dirs);

/* The same choice between two frames, either of which may be NULL or *slot itself. */
void frame_keep_deeper(json_t **slot, json_t *inner, json_t *outer, char *const *code_dirs);

/* "train.py:46", with the file relative to the code folder that holds it. */
char *frame_place(const json_t *frame, char *const *code_dirs);
