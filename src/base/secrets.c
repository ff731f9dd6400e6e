#include "base/secrets.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/secret_signs.h"
#include "base/str.h"
#include "base/strv.h"

enum {
    /* A shorter value would be found all over a text by chance. It is masked only by its name. */
    VALUE_MIN_BYTES = 6,
    FRAGMENT_BYTES = 8,
    /* Of a value, only runs of letters and digits of this length give fragments. */
    RUN_MIN_BYTES = 16,
    FRAGMENTS_MAX = 16384,
    PARTS_MAX = 32,
};

void secrets_done(struct secrets *secrets)
{
    map_done(&secrets->values);
    map_done(&secrets->fragments);
}

static size_t count_while(const char *text, int (*test)(int))
{
    size_t len = 0;
    while (test((unsigned char)text[len])) {
        len++;
    }
    return len;
}

static bool is_word_or_number(const char *text)
{
    return !text[count_while(text, isdigit)] || !text[1 + count_while(text + 1, islower)];
}

static void add_fragments(struct secrets *secrets, const char *value)
{
    for (size_t len = 0; *value; value += MAX(len, 1)) {
        len = count_while(value, isalnum);
        for (size_t i = 0; len >= RUN_MIN_BYTES && i + FRAGMENT_BYTES <= len; i++) {
            char fragment[FRAGMENT_BYTES + 1] = {0};
            memcpy(fragment, value + i, FRAGMENT_BYTES);
            if (!is_word_or_number(fragment) && secrets->fragments.len < FRAGMENTS_MAX) {
                map_put(&secrets->fragments, fragment, NULL);
            }
        }
    }
}

/* Adds the value as it is, and as a URL and Python's repr() would have it. */
static void add_value(struct secrets *secrets, const char *value)
{
    /* To mask these words in Spotter's own sentences would only give them away. */
    if (strlen(value) < VALUE_MIN_BYTES || strstr("secret password " SECRETS_MASK, value)) {
        return;
    }
    SCOPED(buf_done) struct buf encoded = {0};
    SCOPED(buf_done) struct buf escaped = {0};
    for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
        buf_printf(&encoded, isalnum(*at) || strchr("-_.~", *at) ? "%c" : "%%%02X", *at);
        buf_printf(&escaped, "%s%c", strchr("\\\n", *at) ? "\\" : "", *at == '\n' ? 'n' : *at);
    }
    map_put(&secrets->values, value, NULL);
    map_put(&secrets->values, buf_str(&encoded), NULL);
    map_put(&secrets->values, buf_str(&escaped), NULL);
    add_fragments(secrets, value);
}

/* A script takes a list of tokens or "user:password" apart, and may then print one part. */
static void add_parts(struct secrets *secrets, const char *value)
{
    SCOPED(strv_done) struct strv parts = {0};
    strv_split(&parts, value, ",;: []\"'");
    for (size_t i = 0; i < MIN(parts.len, PARTS_MAX); i++) {
        if (secret_signs_is_unlike_a_word(parts.items[i])) {
            add_value(secrets, parts.items[i]);
        }
    }
}

void secrets_learn(struct secrets *secrets, const char *name, const char *value)
{
    /* The SageMaker SDK sends a text as JSON, and the script gets it decoded. */
    SCOPED_JSON json_t *decoded = *value == '"' ? json_loads(value, JSON_DECODE_ANY, NULL) : NULL;
    SCOPED(freep) char *copy = xstrdup(json_string_value(decoded) ?: value);
    const char *text = str_trim(copy);
    if (secret_signs_in_name(name, text)) {
        add_value(secrets, text);
        add_parts(secrets, text);
    }
    SCOPED(freep) bool *marks = xcalloc(strlen(text) + 1, sizeof(*marks));
    secret_signs_mark(text, marks);
    for (size_t start = 0, end = 0; text[start]; start = end = MAX(end, start + 1)) {
        while (marks[end]) {
            end++;
        }
        if (end > start) {
            SCOPED(freep) char *part = xstrndup(text + start, end - start);
            add_value(secrets, part);
        }
    }
}

/* The name that a word of a command has from the word before it, or "". */
static const char *option_name(const char *before, const char *word)
{
    bool named = before && *before == '-' && !strchr(before, '=') && !str_starts(word, "--");
    return named ? before : "";
}

/* The NAME of a word NAME=VALUE, or NULL. */
static char *assigned_name(const char *word)
{
    size_t len = strcspn(word, "= \t\n/:,");
    return word[len] == '=' ? xstrndup(word, len) : NULL;
}

static void learn_word(struct secrets *secrets, const char *before, const char *word)
{
    SCOPED(freep) char *name = assigned_name(word);
    if (name) {
        secrets_learn(secrets, name, word + strlen(name) + 1);
    }
    if (!name || *option_name(before, word)) {
        secrets_learn(secrets, option_name(before, word), word);
    }
}

void secrets_learn_words(struct secrets *secrets, char *const *words)
{
    for (size_t i = 0; words && words[i]; i++) {
        learn_word(secrets, i > 0 ? words[i - 1] : NULL, words[i]);
    }
}

/* The items of a list have the list's name. */
static void learn_named(struct secrets *secrets, const char *name, const json_t *json)
{
    if (json_is_string(json)) {
        secrets_learn(secrets, name, json_string_value(json));
    }
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)json, key, member) {
        learn_named(secrets, key, member);
    }
    const char *before = NULL;
    for (size_t i = 0; i < json_array_size(json); i++) {
        const char *word = json_string_value(json_array_get(json, i));
        if (word) {
            learn_word(secrets, before, word);
        }
        learn_named(secrets, name, json_array_get(json, i));
        before = word;
    }
}

void secrets_learn_json(struct secrets *secrets, const json_t *json)
{
    learn_named(secrets, "", json);
}

static void mark(bool *marks, size_t len)
{
    for (size_t i = 0; i < len; i++) {
        marks[i] = true;
    }
}

static bool is_in_name(char c, const char *joiners)
{
    return isalnum((unsigned char)c) || (c && strchr(joiners, c));
}

/* A value such as "postgres" is no secret where it is part of a longer word or of a path. */
static void mark_value(const char *value, const char *text, bool *marks)
{
    size_t len = strlen(value);
    bool must_stand_alone = len < RUN_MIN_BYTES && is_word_or_number(value);
    for (const char *at = text; (at = strstr(at, value)); at += len) {
        bool alone = (at == text || !is_in_name(at[-1], "/._-")) && !is_in_name(at[len], "/_-");
        if (alone || !must_stand_alone) {
            mark(marks + (at - text), len);
        }
    }
}

static void mark_known(const struct secrets *secrets, const char *text, bool *marks)
{
    MAP_EACH(entry, &secrets->values) {
        mark_value(entry->key, text, marks);
    }
    for (size_t i = 0, run = 0; secrets->fragments.len > 0 && text[i]; i++) {
        run = isalnum((unsigned char)text[i]) ? run + 1 : 0;
        if (run >= FRAGMENT_BYTES) {
            size_t start = i + 1 - FRAGMENT_BYTES;
            char fragment[FRAGMENT_BYTES + 1] = {0};
            memcpy(fragment, text + start, FRAGMENT_BYTES);
            mark(marks + start, map_has(&secrets->fragments, fragment) ? FRAGMENT_BYTES : 0);
        }
    }
}

char *secrets_mask(const struct secrets *secrets, const char *text)
{
    if (!text) {
        return NULL;
    }
    SCOPED(freep) bool *marks = xcalloc(strlen(text) + 1, sizeof(*marks));
    secret_signs_mark(text, marks);
    if (secrets) {
        mark_known(secrets, text, marks);
    }
    struct buf masked = {0};
    for (size_t i = 0; text[i]; i++) {
        if (!marks[i]) {
            buf_add_char(&masked, text[i]);
        } else if (i == 0 || !marks[i - 1]) {
            buf_add_str(&masked, SECRETS_MASK);
        }
    }
    return buf_take(&masked);
}

char *secrets_mask_value(const struct secrets *secrets, const char *name, const char *value)
{
    return value && secret_signs_in_name(name, value) ? xstrdup(SECRETS_MASK)
                                                      : secrets_mask(secrets, value);
}

static json_t *mask_named(const struct secrets *secrets, const char *name, const json_t *json)
{
    if (json_is_string(json)) {
        SCOPED(freep) char *masked = secrets_mask_value(secrets, name, json_string_value(json));
        return json_text(masked);
    }
    json_t *copy = json_copy((json_t *)json);
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)json, key, member) {
        json_object_set_new(copy, key, mask_named(secrets, key, member));
    }
    const char *before = NULL;
    for (size_t i = 0; i < json_array_size(json); i++) {
        const json_t *item = json_array_get(json, i);
        const char *word = json_string_value(item);
        const char *option = option_name(before, word ?: "");
        json_array_set_new(copy, i, mask_named(secrets, *option ? option : name, item));
        before = word;
    }
    return copy;
}

json_t *secrets_mask_json(const struct secrets *secrets, const json_t *json)
{
    return mask_named(secrets, "", json);
}
