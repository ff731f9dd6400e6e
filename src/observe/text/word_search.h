/* word_search: finds any of a few hundred words in text, without looking at every byte. Pure. */
#pragma once

#include <stddef.h>

enum { WORD_SEARCH_SHORTEST_WORD = 6 };

struct word_search;

struct word_search *word_search_new(void);
void word_search_free(struct word_search *search);

/* `word` must outlive the word search. */
void word_search_add(struct word_search *search, const char *word);

/* Where a word starts, or NULL. No other word both starts and ends before it. */
const char *word_search_find(const struct word_search *search, const char *text, size_t len);
