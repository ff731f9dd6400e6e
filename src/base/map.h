/* map: keeps a hash table from strings to pointers. All zeros is an empty one. It copies its keys
 * and does not own its values. Order is unspecified. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map_entry {
    char *key; /* NULL in a free slot; stays at one address until the key is removed */
    void *value;
    uint64_t hash;
};

struct map {
    struct map_entry *slots;
    size_t len;
    size_t capacity; /* zero or a power of two */
};

void map_done(struct map *map);
void map_done_with(struct map *map, void (*free_value)(void *));

/* These return the key's previous value, or NULL. */
void *map_get(const struct map *map, const char *key);
void *map_put(struct map *map, const char *key, void *value);
void *map_remove(struct map *map, const char *key);

bool map_has(const struct map *map, const char *key);

/* The entry after `entry`, or the first for NULL. Do not add or remove keys meanwhile. */
struct map_entry *map_next(const struct map *map, const struct map_entry *entry);

#define MAP_EACH(entry, map)                                                                       \
    for (struct map_entry * (entry) = map_next(map, NULL); (entry); (entry) = map_next(map, entry))
