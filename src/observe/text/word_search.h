/* sieve: finds any of a few hundred words in text, without looking at every byte. Pure. */
#pragma once

#include <stddef.h>

enum { SIEVE_SHORTEST_WORD = 6 };

struct sieve;

struct sieve *sieve_new(void);
void sieve_free(struct sieve *sieve);

/* `word` must outlive the sieve. */
void sieve_add(struct sieve *sieve, const char *word);

/* Where a word starts, or NULL. No other word both starts and ends before it. */
const char *sieve_find(const struct sieve *sieve, const char *text, size_t len);
