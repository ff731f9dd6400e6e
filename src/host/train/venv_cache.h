/* venv_cache: shares installed requirements between jobs.
 *
 * A layer is an environment (venv.h) in the cache, named by all that decided its content. It is
 * built in place, because what pip writes holds absolute paths, and counts only once its marker is
 * there. After that it never changes. */
#pragma once

#include "base/progress.h"
#include "host/train/venv.h"

/* These add to the key that says what a layer holds. A requirements file that names a path, a URL
 * or a variable must be installed afresh each time, and gives false. */
void venv_cache_add_field(struct buf *key, const char *text);
bool venv_cache_add_requirements(struct buf *key, const char *requirements);

/* Completes the key, and returns the layer's folder. */
char *venv_cache_locate(const struct venv_base *base, const char *cache, struct buf *key,
                        const struct strv *env);

bool venv_cache_is_ready(const char *layer);

/* Waits, as long as `progress` allows, to become the one builder. Closing the descriptor, or dying,
 * gives that up. The layer may have become ready meanwhile. */
bool venv_cache_lock(const char *layer, struct progress *progress, int *ret_fd, struct error *err);

bool venv_cache_publish(const char *layer, struct error *err);

/* Takes that lock without waiting (ERROR_CONFLICT), and makes the layer no longer ready, so that it
 * can be removed. */
bool venv_cache_withdraw(const char *layer, int *ret_fd, bool *ret_was_ready, struct error *err);
