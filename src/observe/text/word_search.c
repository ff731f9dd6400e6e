/* Only every third position of the text is looked at. Wherever a word lies, one of its first three
 * groups of four bytes falls on such a position, so each word is filed under all three. */
#include "observe/text/word_search.h"

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/vec.h"

enum { GROUP = 4, STRIDE = SIEVE_SHORTEST_WORD - GROUP + 1, SLOT_BITS = 14 };

struct entry {
    const char *word;
    size_t len;
    size_t offset; /* of the group in the word */
    uint16_t next;
};

/* Entries are numbered from 1. */
struct sieve {
    uint16_t first[1 << SLOT_BITS];
    VEC(struct entry) entries;
};

static inline uint32_t slot_of(const char *group)
{
    uint32_t bytes;
    memcpy(&bytes, group, GROUP);
    return (bytes * UINT32_C(2654435761)) >> (32 - SLOT_BITS);
}

struct sieve *sieve_new(void)
{
    return xcalloc(1, sizeof(struct sieve));
}

void sieve_free(struct sieve *sieve)
{
    if (sieve) {
        free(sieve->entries.items);
        free(sieve);
    }
}

void sieve_add(struct sieve *sieve, const char *word)
{
    assert(strlen(word) >= SIEVE_SHORTEST_WORD && sieve->entries.len + STRIDE <= UINT16_MAX);
    for (size_t offset = 0; offset < STRIDE; offset++) {
        uint16_t *first = &sieve->first[slot_of(word + offset)];
        VEC_PUSH(&sieve->entries, (struct entry){word, strlen(word), offset, *first});
        *first = (uint16_t)sieve->entries.len;
    }
}

static const char *word_around(const struct sieve *sieve, const char *text, size_t len, size_t at)
{
    for (size_t number = sieve->first[slot_of(text + at)]; number > 0;) {
        const struct entry *entry = &sieve->entries.items[number - 1];
        size_t start = at - entry->offset;
        if (at >= entry->offset && entry->len <= len - start && text[start] == entry->word[0] &&
            memcmp(text + start, entry->word, entry->len) == 0) {
            return text + start;
        }
        number = entry->next;
    }
    return NULL;
}

static inline bool may_hold_word(const struct sieve *sieve, const char *text)
{
    const uint16_t *first = sieve->first;
    return first[slot_of(text)] | first[slot_of(text + STRIDE)] |
           first[slot_of(text + 2 * STRIDE)] | first[slot_of(text + 3 * STRIDE)];
}

const char *sieve_find(const struct sieve *sieve, const char *text, size_t len)
{
    for (size_t at = 0; at + GROUP <= len;) {
        while (at + 4 * STRIDE + GROUP <= len && !may_hold_word(sieve, text + at)) {
            at += 4 * STRIDE;
        }
        for (int i = 0; i < 4 && at + GROUP <= len; i++, at += STRIDE) {
            const char *word = word_around(sieve, text, len, at);
            if (word) {
                return word;
            }
        }
    }
    return NULL;
}
