/* Open addressing with linear probing. Removal shifts entries back, so there are no tombstones. */
#include "base/map.h"

#include <string.h>

#include "base/mem.h"

static uint64_t hash_of(const char *key)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (; *key; key++) {
        hash = (hash ^ (unsigned char)*key) * 0x100000001b3;
    }
    return hash;
}

/* Differs with the capacity. Else keys that are copied from a large table, in its order, would
 * crowd one end of a growing one, and the copy would take quadratic time. */
static size_t home_of(const struct map *map, uint64_t hash)
{
    hash = (hash ^ map->capacity) * 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 32)) * 0x9e3779b97f4a7c15;
    return (hash >> 32) & (map->capacity - 1);
}

/* The key's slot, or the free one where it belongs. */
static struct map_entry *slot_for(const struct map *map, const char *key, uint64_t hash)
{
    size_t mask = map->capacity - 1;
    for (size_t i = home_of(map, hash);; i = (i + 1) & mask) {
        struct map_entry *slot = &map->slots[i];
        if (!slot->key || (slot->hash == hash && strcmp(slot->key, key) == 0)) {
            return slot;
        }
    }
}

static struct map_entry *find(const struct map *map, const char *key)
{
    struct map_entry *slot = map->len > 0 ? slot_for(map, key, hash_of(key)) : NULL;
    return slot && slot->key ? slot : NULL;
}

static void grow(struct map *map)
{
    struct map larger = {.len = map->len, .capacity = MAX(2 * map->capacity, 16)};
    larger.slots = xcalloc(larger.capacity, sizeof(*larger.slots));
    MAP_EACH(entry, map) {
        *slot_for(&larger, entry->key, entry->hash) = *entry;
    }
    free(map->slots);
    *map = larger;
}

void map_done(struct map *map)
{
    map_done_with(map, NULL);
}

void map_done_with(struct map *map, void (*free_value)(void *))
{
    MAP_EACH(entry, map) {
        if (free_value) {
            free_value(entry->value);
        }
        free(entry->key);
    }
    free(map->slots);
    *map = (struct map){0};
}

void *map_get(const struct map *map, const char *key)
{
    const struct map_entry *entry = find(map, key);
    return entry ? entry->value : NULL;
}

bool map_has(const struct map *map, const char *key)
{
    return find(map, key) != NULL;
}

void *map_put(struct map *map, const char *key, void *value)
{
    if (4 * (map->len + 1) > 3 * map->capacity) {
        grow(map);
    }
    uint64_t hash = hash_of(key);
    struct map_entry *slot = slot_for(map, key, hash);
    if (!slot->key) {
        *slot = (struct map_entry){.key = xstrdup(key), .hash = hash};
        map->len++;
    }
    return TAKE_AND_SET(slot->value, value);
}

void *map_remove(struct map *map, const char *key)
{
    struct map_entry *entry = find(map, key);
    if (!entry) {
        return NULL;
    }
    void *value = entry->value;
    free(entry->key);
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(entry - map->slots);
    for (size_t i = (hole + 1) & mask; map->slots[i].key; i = (i + 1) & mask) {
        size_t displacement = (i - home_of(map, map->slots[i].hash)) & mask;
        if (displacement >= ((i - hole) & mask)) {
            map->slots[hole] = map->slots[i];
            hole = i;
        }
    }
    map->slots[hole] = (struct map_entry){0};
    map->len--;
    return value;
}

struct map_entry *map_next(const struct map *map, const struct map_entry *entry)
{
    for (size_t i = entry ? (size_t)(entry - map->slots) + 1 : 0; i < map->capacity; i++) {
        if (map->slots[i].key) {
            return &map->slots[i];
        }
    }
    return NULL;
}
