#include "mirror/upload/twins.h"

#include <inttypes.h>

#include "base/str.h"

enum { SAMPLES = 4, SAMPLE_BYTES = 64 };

void twins_done(struct twins *twins)
{
    map_done(&twins->busy);
}

/* The samples avoid both ends, where two saves of the same tensors have their names. */
static char *look_of(const struct new_file *file)
{
    char samples[SAMPLES][SAMPLE_BYTES];
    struct error ignored;
    for (int64_t i = 0; i < SAMPLES; i++) {
        if (!file->source.read(file->source.arg, samples[i], SAMPLE_BYTES,
                               file->size / (SAMPLES + 1) * (i + 1), &ignored)) {
            return NULL; /* its upload will meet the same error */
        }
    }
    return xasprintf("%" PRId64 " %" PRIx64, file->size, XXH3_64bits(samples, sizeof(samples)));
}

void twins_enter(struct twins *twins, const struct new_file *file, struct twins_turn *turn)
{
    SCOPED(freep) char *look = look_of(file);
    pthread_mutex_lock(&twins->lock);
    if (look && !map_has(&twins->busy, look)) {
        map_put(&twins->busy, look, twins);
        *turn = (struct twins_turn){twins, TAKE(look)};
    }
    while (look && map_get(&twins->busy, look)) {
        pthread_cond_wait(&twins->changed, &twins->lock);
    }
    pthread_mutex_unlock(&twins->lock);
}

void twins_leave(struct twins_turn *turn)
{
    struct twins *twins = TAKE(turn->twins);
    if (twins) {
        pthread_mutex_lock(&twins->lock);
        map_put(&twins->busy, turn->look, NULL);
        pthread_cond_broadcast(&twins->changed);
        pthread_mutex_unlock(&twins->lock);
        free(TAKE(turn->look));
    }
}
