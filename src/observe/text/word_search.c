/* Only every third position of the text is looked at. Wherever a word lies, one of its first three
 * groups of four bytes falls on such a position, so each word is filed under all three. */
#include "observe/text/word_search.h"

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/vec.h"

enum { GROUP = 4, STRIDE = WORD_SEARCH_SHORTEST_WORD - GROUP + 1, SLOT_BITS = 14 };

struct entry {
    const char *word;
    size_t len;
    size_t offset; /* of the group in the word */
    uint16_t next;
};

/* Entries are numbered from 1. */
struct word_search {
    uint16_t first[1 << SLOT_BITS];
    VEC(struct entry) entries;
};

static inline uint32_t slot_of(const char *group)
{
    uint32_t bytes;
    memcpy(&bytes, group, GROUP);
    return (bytes * UINT32_C(2654435761)) >> (32 - SLOT_BITS);
}

struct word_search *word_search_new(void)
{
    return xcalloc(1, sizeof(struct word_search));
}

void word_search_free(struct word_search *search)
{
    if (search) {
        free(search->entries.items);
        free(search);
    }
}

void word_search_add(struct word_search *search, const char *word)
{
    assert(strlen(word) >= WORD_SEARCH_SHORTEST_WORD && search->entries.len + STRIDE <= UINT16_MAX);
    for (size_t offset = 0; offset < STRIDE; offset++) {
        uint16_t *first = &search->first[slot_of(word + offset)];
        VEC_PUSH(&search->entries, (struct entry){word, strlen(word), offset, *first});
        *first = (uint16_t)search->entries.len;
    }
}

static const char *word_around(const struct word_search *search, const char *text, size_t len,
                               size_t at)
{
    for (size_t number = search->first[slot_of(text + at)]; number > 0;) {
        const struct entry *entry = &search->entries.items[number - 1];
        size_t start = at - entry->offset;
        if (at >= entry->offset && entry->len <= len - start && text[start] == entry->word[0] &&
            memcmp(text + start, entry->word, entry->len) == 0) {
            return text + start;
        }
        number = entry->next;
    }
    return NULL;
}

static inline bool may_hold_word(const struct word_search *search, const char *text)
{
    const uint16_t *first = search->first;
    return first[slot_of(text)] | first[slot_of(text + STRIDE)] |
           first[slot_of(text + 2 * STRIDE)] | first[slot_of(text + 3 * STRIDE)];
}

const char *word_search_find(const struct word_search *search, const char *text, size_t len)
{
    for (size_t at = 0; at + GROUP <= len;) {
        while (at + 4 * STRIDE + GROUP <= len && !may_hold_word(search, text + at)) {
            at += 4 * STRIDE;
        }
        for (int i = 0; i < 4 && at + GROUP <= len; i++, at += STRIDE) {
            const char *word = word_around(search, text, len, at);
            if (word) {
                return word;
            }
        }
    }
    return NULL;
}
