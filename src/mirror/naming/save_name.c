#include "mirror/naming/save_name.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/buf.h"
#include "base/mem.h"

#define DIGITS "0123456789"

static const char step_words[] =
    "step|steps|epoch|ep|iter|iteration|round|checkpoint|ckpt|snapshot";
static const char shard_words[] = "rank|shard|part|layer|expert|of|host|node|algo|worker";

static const char model_words[] = "model|weights|state|net|agent|policy|save";

enum { SHORTEST_HASH = 12, LONGEST_STEP = 18 };

/* The length of the number at `at`, or 0. A long run of hexadecimal digits is a random name. */
static size_t number_len(const char *path, const char *at)
{
    size_t hex = at == path || !isalnum((unsigned char)at[-1]) ? strspn(at, DIGITS "abcdef") : 0;
    return hex >= SHORTEST_HASH ? hex : strspn(at, DIGITS);
}

static bool is_among(const char *words, const char *word, size_t len, bool may_go_on)
{
    while (*words) {
        size_t own = strcspn(words, "|");
        if ((may_go_on ? own <= len : own == len) && strncasecmp(words, word, own) == 0) {
            return true;
        }
        words += own + (words[own] == '|');
    }
    return false;
}

/* Whether the letters before `at`, less one separator, are one of `words`. */
static bool follows_word(const char *path, const char *at, const char *words)
{
    const char *end = at > path && strchr("-_=.", at[-1]) ? at - 1 : at;
    const char *start = end;
    while (start > path && isalpha((unsigned char)start[-1])) {
        start--;
    }
    return is_among(words, start, (size_t)(end - start), false);
}

static bool counts_shards(const char *path, const char *number)
{
    return follows_word(path, number, shard_words) ||
           strncmp(number + strspn(number, DIGITS), "-of-", 4) == 0;
}

char *save_name_pattern(const char *path)
{
    struct buf pattern = {0};
    for (const char *at = path; *at;) {
        size_t len = number_len(path, at);
        buf_add(&pattern, len > 0 ? "#" : at, 1);
        at += MAX(len, 1);
    }
    return buf_take(&pattern);
}

struct save_name save_name_of(const char *path)
{
    SCOPED(freep) char *pattern = save_name_pattern(path);
    struct save_name name = {.family = XXH3_64bits(pattern, strlen(pattern)) >> 1 | 1,
                             .step = SAVE_NAME_NO_STEP};
    uint64_t with_shards = name.family;
    int bare_numbers = 0;
    for (const char *at = path; *at;) {
        size_t len = number_len(path, at);
        name.numbers += len > 0;
        bool is_step = len > 0 && len <= LONGEST_STEP && len == strspn(at, DIGITS) &&
                       follows_word(path, at, step_words) && !counts_shards(path, at);
        if (is_step && (name.step == SAVE_NAME_NO_STEP ||
                        !memchr(path + name.stem_len, '/', (size_t)(at - path) - name.stem_len))) {
            /* In "epoch=1-step=200", the later number is the finer. */
            name.step = strtoll(at, NULL, 10);
            name.stem_len = (size_t)(at - path) + len;
            name.step_names_folder = strchr(at, '/') != NULL;
        } else if (len > 0) {
            name.has_other_number = true;
            bool is_shard = counts_shards(path, at);
            name.counts_shards |= is_shard;
            bare_numbers += !is_shard;
            with_shards = is_shard ? XXH3_64bits_withSeed(at, len, with_shards) : with_shards;
            name.stem_len = name.stem_len ?: (size_t)(at - path) + len;
        }
        at += MAX(len, 1);
    }
    SCOPED(freep) char *stem = xstrndup(path, name.stem_len);
    SCOPED(freep) char *stem_pattern = save_name_pattern(stem);
    name.stem_family = XXH3_64bits(stem_pattern, strlen(stem_pattern));
    bool is_alone = bare_numbers > 1 || name.step != SAVE_NAME_NO_STEP;
    name.series = is_alone ? XXH3_64bits(path, strlen(path)) : with_shards;
    return name;
}

struct save_name_change save_name_compare(const char *from, const char *to)
{
    size_t index = 0;
    for (const char *a = from, *b = to; *a && *b;) {
        size_t a_len = number_len(from, a);
        size_t b_len = number_len(to, b);
        if (a_len > 0 && b_len > 0 && (a_len != b_len || memcmp(a, b, a_len) != 0)) {
            bool is_decimal = MAX(a_len, b_len) <= LONGEST_STEP && a_len == strspn(a, DIGITS) &&
                              b_len == strspn(b, DIGITS);
            return (struct save_name_change){
                index,
                (char)(b > to ? b[-1] : 0),
                strtoll(a, NULL, 10),
                strtoll(b, NULL, 10),
                !is_decimal || counts_shards(to, b),
                b[b_len] == '/',
                b[b_len] == '/' || follows_word(to, b, "v|version") ||
                    save_name_has_word(strrchr(to, '/') ?: to, model_words)};
        }
        index += a_len > 0;
        a += MAX(a_len, 1);
        b += MAX(b_len, 1);
    }
    return (struct save_name_change){.index = SIZE_MAX};
}

bool save_name_has_number(const char *path, char before, int64_t number)
{
    for (const char *at = path; *(at += strcspn(at, DIGITS)); at += strspn(at, DIGITS)) {
        if ((at > path ? at[-1] : 0) == before && strtoll(at, NULL, 10) == number &&
            !counts_shards(path, at)) {
            return true;
        }
    }
    return false;
}

int64_t save_name_number(const char *path, size_t index)
{
    for (const char *at = path; *at;) {
        size_t len = number_len(path, at);
        if (len > 0 && index-- == 0) {
            return counts_shards(path, at) ? -1 : strtoll(at, NULL, 10);
        }
        at += MAX(len, 1);
    }
    return -1;
}

bool save_name_has_word(const char *path, const char *words)
{
    for (const char *at = path; *at; at++) {
        bool begins = at == path || !isalpha((unsigned char)at[-1]);
        if (begins && is_among(words, at, strlen(at), true)) {
            return true;
        }
    }
    return false;
}
