/* save_name: tells what the numbers in a file's path say about the save that it belongs to.
 * Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SAVE_NAME_NO_STEP = -1 };

struct save_name {
    uint64_t family; /* equal for paths that differ only in their numbers; never 0 */
    int64_t step;    /* a number that follows a word such as "step" or "epoch" */
    size_t stem_len; /* of the path up to the end of that number, or else of the first number */
    uint64_t stem_family; /* as `family`, but of that much of the path */
    uint64_t series;      /* equal for paths that differ only in their one bare number */
    int numbers;
    bool step_names_folder;
    bool has_other_number;
    bool counts_shards; /* a number follows a word such as "rank" or "layer" */
};

struct save_name save_name_of(const char *path);

/* The first number in which two paths of one family differ. */
struct save_name_change {
    size_t index; /* among the path's numbers; SIZE_MAX if none differs */
    char before;  /* the character before it; 0 at the start */
    int64_t from;
    int64_t to;
    bool counts_shards;
    bool names_folder;
    bool names_model; /* it does that, or the file's name has a word such as "model" */
};

struct save_name_change save_name_compare(const char *from, const char *to);

/* Whether the path has this number after that character, where it counts no shards. */
bool save_name_has_number(const char *path, char before, int64_t number);

/* The path's number with that index, or -1 if it has none or that counts shards. */
int64_t save_name_number(const char *path, size_t index);

/* The path with "#" in place of each number. */
char *save_name_pattern(const char *path);

/* Whether one of `words`, which have "|" between them, begins a word of `path`, in any case. */
bool save_name_has_word(const char *path, const char *words);
