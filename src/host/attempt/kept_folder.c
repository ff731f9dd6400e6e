#include "host/attempt/kept_folder.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "spec/layout.h"

#define LIFE_MS (24 * HOUR_MS)
#define SHORT_LIFE_MS (10 * MINUTE_MS) /* on a disk that is nearly full */

enum { FREE_SHARE = 10 }; /* a disk with less than this part free is nearly full */

/* The folder that has one for each job. A node's outlasts the working folders beside it. */
static char *root_of(const struct attempt *attempt)
{
    SCOPED(freep) char *above = path_dir(attempt->node ? attempt->dir : attempt->job_dir);
    return attempt->node ? xasprintf("%s/spotter.kept.%ju", above, (uintmax_t)geteuid())
                         : TAKE(above);
}

/* On a node, another user may have made the folder first. */
static bool is_ours(const struct attempt *attempt, const char *root)
{
    struct stat st;
    return !attempt->node || (lstat(root, &st) == 0 && S_ISDIR(st.st_mode) &&
                              st.st_uid == geteuid() && !(st.st_mode & (S_IWGRP | S_IWOTH)));
}

/* A node may be another of the job's hosts next time. */
static char *folder_of(const struct attempt *attempt, const char *job)
{
    SCOPED(freep) char *root = root_of(attempt);
    return xasprintf("%s/%s/" LAYOUT_KEPT "/%s", root, job, attempt->node ? "node" : attempt->host);
}

char *kept_folder_own(const struct attempt *attempt)
{
    return folder_of(attempt, path_base(attempt->job_dir));
}

static char *folder_of_resumed(const struct attempt *attempt)
{
    const char *job = json_get_str(attempt->spec->settings, SETTING_RESUMES);
    return job && path_is_confined(job) ? folder_of(attempt, job) : NULL;
}

char *kept_folder_find(const struct attempt *attempt)
{
    SCOPED(freep) char *root = root_of(attempt);
    SCOPED(freep) char *own = kept_folder_own(attempt);
    SCOPED(freep) char *resumed = folder_of_resumed(attempt);
    if (!is_ours(attempt, root)) {
        return NULL;
    }
    return mirror_has_kept(own)                  ? TAKE(own)
           : resumed && mirror_has_kept(resumed) ? TAKE(resumed)
                                                 : NULL;
}

static bool is_nearly_full(const char *path)
{
    struct statvfs disk;
    return statvfs(path, &disk) == 0 && disk.f_bavail < disk.f_blocks / FREE_SHARE;
}

bool kept_folder_awaits_attempt(const struct attempt *attempt, const struct outcome *outcome)
{
    bool has_failed = outcome->kind == OUTCOME_FAILED || outcome->kind == OUTCOME_LOST;
    return outcome->kind == OUTCOME_INTERRUPTED || (has_failed && attempt->roster.has_retries);
}

/* `spotter prune` cannot reach a node's disk, and a resumed job seldom gets the same node. */
bool kept_folder_is_wanted(const struct attempt *attempt, const struct outcome *outcome)
{
    SCOPED(freep) char *root = root_of(attempt);
    if (!kept_folder_awaits_attempt(attempt, outcome)) {
        return outcome->kind != OUTCOME_COMPLETED && !attempt->node && !is_nearly_full(root);
    }
    mkdir(root, 0700);
    return is_ours(attempt, root);
}

/* The folders above it go too, if they are empty: a node's are of no other use. */
static void remove_folder(const struct attempt *attempt, const char *folder)
{
    SCOPED(freep) char *kept = path_dir(folder);
    SCOPED(freep) char *job = path_dir(kept);
    SCOPED(freep) char *root = path_dir(job);
    struct error ignored;
    tree_remove(folder, &ignored);
    rmdir(kept);
    if (attempt->node) {
        rmdir(job);
        rmdir(root);
    }
}

static void remove_expired(const struct attempt *attempt, const char *root)
{
    int64_t oldest_ms = clock_wall_ms() - (is_nearly_full(root) ? SHORT_LIFE_MS : LIFE_MS);
    SCOPED(strv_done) struct strv jobs = {0};
    struct error ignored;
    fs_list(root, &jobs, &ignored);
    VEC_EACH(job, &jobs) {
        SCOPED(freep) char *kept = xasprintf("%s/%s/" LAYOUT_KEPT, root, *job);
        SCOPED(strv_done) struct strv hosts = {0};
        fs_list(kept, &hosts, &ignored);
        VEC_EACH(host, &hosts) {
            SCOPED(freep) char *folder = path_join(kept, *host);
            struct stat st;
            if (lstat(folder, &st) == 0 && st.st_mtime * SECOND_MS < oldest_ms) {
                remove_folder(attempt, folder);
            }
        }
    }
}

void kept_folder_remove(const struct attempt *attempt)
{
    SCOPED(freep) char *root = root_of(attempt);
    SCOPED(freep) char *own = kept_folder_own(attempt);
    if (is_ours(attempt, root)) {
        remove_folder(attempt, own);
    }
}

void kept_folder_clear(const struct attempt *attempt)
{
    SCOPED(freep) char *root = root_of(attempt);
    SCOPED(freep) char *own = kept_folder_own(attempt);
    SCOPED(freep) char *resumed = folder_of_resumed(attempt);
    if (!is_ours(attempt, root)) {
        return;
    }
    remove_folder(attempt, own);
    if (resumed) {
        remove_folder(attempt, resumed);
    }
    if (attempt->node || attempt->host_index == 0) {
        remove_expired(attempt, root);
    }
}
