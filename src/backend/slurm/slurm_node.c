#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/local/node_agent.h"
#include "backend/slurm/mailbox.h"
#include "backend/slurm/slurm_job.h"
#include "backend/slurm/slurm_steps.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/map.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "host/attempt/accelerators.h"
#include "host/attempt/kept_folder.h"
#include "spec/layout.h"
#include "sys/scheduler.h"

struct node {
    struct node_agent agent;
    struct spec *spec;
    const char *host;
    char *name; /* Slurm's */
    char *scratch;
    struct mailbox box;
    struct map obeyed; /* the names of commands */
    bool told_to_end;
    bool is_evicted;
    int64_t restarts; /* of the Slurm job, before this attempt */
    struct loop *loop;
    struct loop_source *timer;
};

static void node_done(struct node *node)
{
    node_agent_done(&node->agent);
    loop_free(node->loop);
    map_done(&node->obeyed);
    mailbox_done(&node->box);
    spec_free(node->spec);
    free(node->scratch);
    free(node->name);
}

static char *shared_file(const struct node *node, const char *name)
{
    return layout_attempt_file(node->agent.job_dir, node->agent.attempt, node->host, name);
}

static void send(struct node *node, enum command command)
{
    node->told_to_end |= command != COMMAND_STACKS;
    node_agent_send(&node->agent, command);
}

static void on_terminate(void *arg)
{
    struct node *node = arg;
    node->is_evicted = true;
    send(node, COMMAND_EVICT);
}

static void on_warning(void *node)
{
    send(node, COMMAND_INTERRUPT);
}

/* NFS keeps what is written to an open file from other machines for half a minute. */
static void push_out(char *path)
{
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    free(path);
}

static void look(void *arg)
{
    struct node *node = arg;
    mailbox_look(&node->box);
    VEC_EACH(name, &node->box.names) {
        enum command command;
        if (mailbox_parse_command(*name, &command) && !map_put(&node->obeyed, *name, node)) {
            send(node, command);
        }
    }
    SCOPED(freep) char *destroy = mailbox_destroy_name(node->host);
    if (node->agent.run && mailbox_has(&node->box, destroy)) {
        mailbox_remove(&node->box, destroy);
        node_agent_destroy(&node->agent);
    }
    push_out(shared_file(node, LAYOUT_EVENTS));
    push_out(layout_log(node->agent.job_dir, node->host));
    loop_timer_set(node->timer, mailbox_pause_ms(node->spec->hosts.len));
}

/* Returns the scratch folder's name without the attempt number. It includes spec.json's inode and
 * mtime, so that two jobs of one name do not collide. */
static char *scratch_prefix(const struct node *node)
{
    SCOPED(freep) char *path = path_join(node->agent.job_dir, LAYOUT_SPEC);
    struct stat spec = {0};
    stat(path, &spec);
    return xasprintf("spotter-%s-%jx-", node->spec->name,
                     (uintmax_t)(spec.st_mtime ^ (time_t)spec.st_ino));
}

/* An attempt that was killed outright has left its folder, with all its inputs. What it had not
 * stored is of no more use once a later one has gone on from the last commit. */
static void remove_earlier_scratch(const struct node *node)
{
    SCOPED(freep) char *root = path_dir(node->scratch);
    SCOPED(freep) char *prefix = scratch_prefix(node);
    SCOPED(strv_done) struct strv names = {0};
    struct error err;
    fs_list(root, &names, &err);
    VEC_EACH(name, &names) {
        const char *number = str_after(*name, prefix);
        SCOPED(freep) char *path = path_join(root, *name);
        struct stat st;
        if (number && strtol(number, NULL, 10) < node->agent.attempt && lstat(path, &st) == 0 &&
            st.st_uid == geteuid() && !tree_remove(path, &err)) {
            log_warning("%s", err.text);
        }
    }
}

static bool make_scratch(struct node *node, struct error *err)
{
    const char *root = layout_scratch(json_get_str(node->spec->settings, SETTING_SCRATCH));
    SCOPED(freep) char *prefix = scratch_prefix(node);
    SCOPED(freep) char *dir = xasprintf("%s/%s%d-XXXXXX", root, prefix, node->agent.attempt);
    if (!fs_mkdirs(root, 0700, err) || (!mkdtemp(dir) && !error_errno(err, errno, "%s", root))) {
        return error_wrap(err, "make a working folder on node %s", node->name);
    }
    node->agent.scratch = node->scratch = TAKE(dir);
    return node_agent_place(&node->agent, err);
}

/* Lightning, Open MPI and others would take the allocation's one task a node for their own ranks.
 */
static void hide_slurm(void)
{
    SCOPED(strv_done) struct strv env = {0};
    strv_extend(&env, environ);
    setenv(SCHEDULER_JOB_VARIABLE, strv_getenv(&env, "SLURM_JOB_ID") ?: "", 1);
    VEC_EACH(item, &env) {
        if ((str_starts(*item, "SLURM_") && !str_starts(*item, "SLURM_CONF")) ||
            str_starts(*item, "PMI_") || str_starts(*item, "PMIX_")) {
            (*item)[strcspn(*item, "=")] = '\0';
            unsetenv(*item);
        }
    }
}

/* The hosts tell each other, unless this one went before it had joined them. */
static void warn_others(struct node *node)
{
    if (!node->told_to_end && node->spec->hosts.len > 1) {
        mailbox_post(&node->box, COMMAND_ABANDON);
    }
}

static bool work(struct node *node, struct error *err)
{
    SCOPED(outcome_done) struct outcome outcome = {0};
    bool ready = make_scratch(node, err);
    hide_slurm();
    loop_timer_set(node->timer, 0);
    if (!ready || !node_agent_run(&node->agent, err)) {
        warn_others(node);
        outcome = (struct outcome){.kind = OUTCOME_FATAL, .reason = xstrdup(err->text)};
        return node_agent_tell(&node->agent, &outcome, err);
    }
    node_agent_outcome(&node->agent, &outcome);
    if (outcome.kind >= OUTCOME_FAILED) {
        warn_others(node);
    } else if (outcome.kind != OUTCOME_STOPPED && !outcome.store_failure) {
        remove_earlier_scratch(node);
    }
    return node_agent_salvage(&node->agent, &outcome, err);
}

/* The signal is the same for a requeue, but Slurm has counted that by now. */
static bool is_cancelled(const struct node *node)
{
    char *const argv[] = {"squeue",
                          "--noheader",
                          "--states=all",
                          "--Format=State,RestartCnt",
                          "--jobs",
                          getenv(SCHEDULER_JOB_VARIABLE),
                          NULL};
    SCOPED(freep) char *answer = NULL;
    SCOPED(strv_done) struct strv words = {0};
    struct error unknown;
    if (node->is_evicted && slurm_command(argv, NULL, &answer, &unknown)) {
        strv_split(&words, answer, " \n");
    }
    int64_t restarts;
    return words.len == 2 && !str_eq(words.items[0], "RUNNING") &&
           str_to_int(words.items[1], 0, node->restarts, &restarts);
}

/* Nothing but a later job can clean up on a node, so files stay only for an attempt to come. */
static void drop_needless_files(const struct node *node)
{
    SCOPED(attempt_done) struct attempt attempt = {0};
    struct error ignored;
    if (!node->scratch ||
        !attempt_init(&attempt, node->agent.job_dir, node->host, node->agent.attempt, &ignored)) {
        return;
    }
    SCOPED(freep) char *kept = kept_folder_own(&attempt);
    if (!mirror_has_kept(kept) || is_cancelled(node)) {
        kept_folder_remove(&attempt);
    }
}

bool slurm_node_main(const char *job_dir, int attempt, struct error *err)
{
    SCOPED(node_done) struct node node = {.name = xstrdup(getenv("SLURMD_NODENAME") ?: "?")};
    if (!loop_new(&node.loop, err)) {
        return false;
    }
    loop_on_signal(node.loop, SIGTERM, on_terminate, &node);
    loop_on_signal(node.loop, SIGUSR1, on_warning, &node);
    node.timer = loop_timer(node.loop, look, &node);
    int64_t index;
    if (!spec_read(job_dir, &node.spec, err)) {
        return error_wrap(err, "node %s", node.name);
    }
    if (!str_to_int(getenv("SLURM_NODEID") ?: "", 0, (int64_t)node.spec->hosts.len - 1, &index)) {
        return error_set(err, ERROR_INVALID, "SLURM_NODEID names none of the job's hosts");
    }
    /* Slurm may number a job's GPUs from 0, but a container engine counts all of the node's. */
    SCOPED(strv_done) struct strv gpus = {0};
    if (getenv(ACCELERATORS_VISIBLE_VARIABLE)) {
        accelerators_machine_gpus(&gpus);
        accelerators_hand_down(&gpus);
    }
    str_to_int(getenv("SLURM_RESTART_COUNT") ?: "0", 0, INT32_MAX, &node.restarts);
    node.host = node.spec->hosts.items[index];
    node.agent = (struct node_agent){node.loop, node.spec,     job_dir,
                                     attempt,   (size_t)index, .node = node.name};
    mailbox_init(&node.box, job_dir, attempt);
    SCOPED(freep) char *shared = layout_attempt_dir(job_dir, attempt, node.host);
    if (!fs_mkdirs(shared, 0777, err) || !work(&node, err)) {
        return false;
    }
    if (node.scratch && !node_agent_has_unstored(&node.agent) && !tree_remove(node.scratch, err)) {
        log_warning("%s", err->text);
    }
    SCOPED(freep) char *name = mailbox_gone_name(node.host);
    SCOPED_JSON json_t *gone = json_object();
    json_set_str(gone, "How", node.agent.how);
    bool is_told = mailbox_write(&node.box, name, gone, err);
    drop_needless_files(&node);
    return is_told;
}
