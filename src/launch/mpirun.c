#include "launch/mpirun.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "contract/variables.h"
#include "sys/proc.h"

#define PROBE_TIMEOUT_MS (2 * MINUTE_MS)
#define RULE "--------------------------------------------------------------------------\n"

static const char toolkit_options[] =
    "--allow-run-as-root -mca plm_rsh_no_tree_spawn 1 -mca pml ob1 -mca btl ^openib "
    "-mca orte_abort_on_non_zero_status 1 -mca btl_vader_single_copy_mechanism none";

/* In this order: a stopped rank must not end the others; a scheduler's allocation is not mpirun's
 * to use; and the daemons stay below their `train`, and keep their own host's settings. */
static const char our_options[] =
    "-mca orte_allowed_exit_without_sync 1 -mca plm ^slurm,tm,lsf -mca ras ^slurm,tm,lsf "
    "--leave-session-attached -mca plm_rsh_pass_environ_mca_params 0";

void mpirun_line_done(struct mpirun_line *line)
{
    strv_done(&line->options);
    strv_done(&line->wrapper);
}

void mpirun_export(struct mpirun_line *line, const char *name, const char *value)
{
    strv_add(&line->options, "-x");
    strv_addf(&line->options, "%s=%s", name, value);
}

void mpirun_tune(struct mpirun_line *line, const struct launch_job *job,
                 const struct launch_plan *plan, const char *name, const char *value)
{
    const char *chosen = strv_getenv(plan->env, name) ?: launch_is_on_sagemaker(job) ? value : NULL;
    if (chosen) {
        mpirun_export(line, name, chosen);
    }
}

const char *mpirun_instance_type(const struct launch_job *job)
{
    const char *named = pyvalue_get_str(job->config->framework_params, "sagemaker_instance_type");
    return str_empty(named) ? job->config->instance_type : named;
}

enum launch_fabric mpirun_fabric(const struct launch_job *job)
{
    return launch_fabric_of(mpirun_instance_type(job));
}

bool mpirun_is_installed(const struct launch_plan *plan, const char *program)
{
    SCOPED(freep) char *path = proc_which(program, plan->env->items);
    return path != NULL;
}

/* mpirun takes one dash or two. */
static const char *option_name(const char *word)
{
    return str_after(word, "--") ?: str_after(word, "-") ?: "";
}

/* The parameter that the words from `at` on set, if they are "-mca NAME VALUE". */
static const char *parameter_at(const struct strv *words, size_t at)
{
    bool is_mca = str_eq(option_name(words->items[at]), "mca") && at + 2 < words->len;
    return is_mca ? words->items[at + 1] : NULL;
}

/* Takes out what is not for mpirun. */
static void read_custom(const struct launch_job *job, const char *name, struct strv *custom,
                        char **nccl_debug)
{
    const struct pyvalue *value = pyvalue_get(job->config->framework_params, name);
    SCOPED(freep) char *text = pyvalue_is_true(value) ? pyvalue_to_str(value) : xstrdup("");
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, text, " \t\r\n");
    for (size_t i = 0; i < words.len; i++) {
        const char *word = words.items[i];
        const char *parameter = parameter_at(&words, i);
        if (str_eq(word, "--NCCL_DEBUG") && i + 1 < words.len) {
            str_assign(nccl_debug, words.items[++i]);
        } else if (str_starts(word, "--NCCL_DEBUG=")) {
            str_assign(nccl_debug, strchr(word, '=') + 1);
        } else if (str_eq(parameter, "plm_rsh_agent") || str_eq(parameter, "plm_rsh_args")) {
            log_warning("%s in %s is left out, as mpirun does not use ssh here", parameter, name);
            i += 2;
        } else {
            strv_add(custom, word);
        }
    }
}

/* Whether the user has set what `ours` does at `at`. mpirun refuses to hear it twice. */
static bool is_overridden(const struct strv *ours, size_t at, const struct strv *custom)
{
    const char *name = option_name(ours->items[at]);
    for (size_t i = 0; i < custom->len && !str_eq(name, "x"); i++) {
        const char *theirs = option_name(custom->items[i]);
        if ((str_eq(theirs, name) && str_eq(parameter_at(custom, i), parameter_at(ours, at))) ||
            (str_eq(theirs, "n") && str_eq(name, "np"))) {
            return true;
        }
    }
    return false;
}

static void merge(struct strv *argv, const struct strv *ours, const struct strv *custom)
{
    bool keep = true;
    for (size_t i = 0; i < ours->len; i++) {
        keep = *ours->items[i] == '-' ? !is_overridden(ours, i, custom) : keep;
        if (keep) {
            strv_add(argv, ours->items[i]);
        }
    }
    strv_extend(argv, custom->items);
}

/* mpirun must know the master for its own host, whatever that is called. */
static void add_hosts(struct strv *options, const struct config *config, int procs)
{
    char own_name[HOST_NAME_MAX + 1] = "";
    gethostname(own_name, HOST_NAME_MAX);
    struct buf list = {0};
    VEC_EACH(item, &config->distribution_hosts->items) {
        const char *host = (*item)->text;
        bool misnamed = str_eq(host, config->master) && !str_eq(host, own_name);
        buf_printf(&list, "%s%s", list.len > 0 ? "," : "", misnamed ? "localhost" : host);
        if (procs > 1) {
            buf_printf(&list, ":%d", procs);
        }
    }
    strv_add(options, "--host");
    strv_add_owned(options, buf_take(&list));
}

/* mpirun cuts this value at spaces and colons, and knows no quotes. */
static char *agent_command(const struct strv *self)
{
    SCOPED(freep) char *words = strv_join(self, " ");
    return strpbrk(self->items[0], " :") ? xasprintf("/proc/%d/exe _rsh", getpid())
                                         : xasprintf("%s _rsh", words);
}

/* Open MPI 5 passes over these on the command line, where its own names would upset Open MPI 4. */
static void export_for_version_5(struct strv *env, const char *agent, const char *interface)
{
    strv_setenv(env, "PRTE_MCA_plm", "ssh");
    strv_setenv(env, "PRTE_MCA_ras", "^slurm,pbs,lsf");
    strv_setenv(env, "PRTE_MCA_plm_ssh_agent", agent);
    strv_setenv(env, "PRTE_MCA_plm_ssh_no_tree_spawn", "1");
    strv_setenv(env, "PRTE_MCA_prte_allowed_exit_without_sync", "1");
    if (!str_eq(interface, "lo")) { /* which its daemons refuse */
        variables_set_default(env, "PRTE_MCA_prte_if_include", interface);
    }
}

static const char *interface_of(const struct config *config)
{
    return config->distribution_hosts->items.len == 1 ? "lo" : config->interface;
}

static void add_network(struct strv *options, const struct config *config)
{
    char *interface = (char *)interface_of(config);
    strv_extend(options, (char *[]){"-mca", "btl_tcp_if_include", interface, "-mca",
                                    "oob_tcp_if_include", interface, NULL});
    /* mpirun cannot know that these hosts share their CPUs. */
    if (config->distribution_hosts->items.len > 1 && str_eq(interface, "lo")) {
        strv_split(options, "-mca mpi_yield_when_idle 1", " ");
    }
}

static bool plan_command(const struct launch_job *job, const struct mpirun_line *line,
                         struct launch_plan *plan, struct error *err)
{
    int procs;
    if (!launch_procs_per_host(job, &procs, err)) {
        return false;
    }
    int total = (int)MIN((size_t)procs * job->config->distribution_hosts->items.len, INT_MAX);
    if (line->total && !launch_get_count(job, line->total, total, &total, err)) {
        return false;
    }
    SCOPED(strv_done) struct strv custom = {0};
    SCOPED(freep) char *nccl_debug = xstrdup(strv_getenv(plan->env, "NCCL_DEBUG") ?: "INFO");
    read_custom(job, line->custom, &custom, &nccl_debug);

    SCOPED(strv_done) struct strv ours = {0};
    add_hosts(&ours, job->config, procs);
    strv_add(&ours, "-np");
    strv_addf(&ours, "%d", total);
    strv_split(&ours, toolkit_options, " ");
    add_network(&ours, job->config);
    SCOPED(mpirun_line_done) struct mpirun_line nccl = {0};
    mpirun_tune(&nccl, job, plan, "NCCL_SOCKET_IFNAME", job->config->interface);
    mpirun_export(&nccl, "NCCL_DEBUG", nccl_debug);
    strv_extend(&ours, nccl.options.items);
    strv_extend(&ours, line->options.items);
    strv_split(&ours, our_options, " ");
    SCOPED(freep) char *agent = agent_command(job->self);
    strv_extend(&ours, (char *[]){"-mca", "plm_rsh_agent", agent, NULL});
    export_for_version_5(plan->env, agent, interface_of(job->config));

    strv_add(&plan->command, "mpirun");
    merge(&plan->command, &ours, &custom);
    launch_add_rank(job, plan, MPIRUN_RANK_VARIABLE);
    return true;
}

/* Under mpi4py, an uncaught exception aborts MPI. Without, the rank would wait for the others in
 * MPI_Finalize. */
static bool plan_program(const struct launch_job *job, const struct mpirun_line *line,
                         struct launch_plan *plan, struct error *err)
{
    SCOPED(proc_capture_done) struct proc_capture probe = {.status.code = EXIT_FAILURE};
    const struct proc_options options = {
        .argv = (char *[]){(char *)job->python, "-c", "import mpi4py.run", NULL},
        .env = plan->env->items,
    };
    if (job->kind != ENTRY_COMMAND && !proc_capture(&options, PROBE_TIMEOUT_MS, MIB, &probe, err)) {
        return error_wrap(err, "look for mpi4py");
    }
    SCOPED(strv_done) struct strv entry = TAKE_AND_SET(plan->program, (struct strv){0});
    strv_extend(&plan->program, line->wrapper.items);
    strv_add(&plan->program, entry.items[0]);
    strv_split(&plan->program, probe.status.code == 0 ? "-m mpi4py" : "", " ");
    strv_extend(&plan->program, entry.items + 1);
    return true;
}

bool mpirun_plan(const struct launch_job *job, const struct mpirun_line *line,
                 struct launch_plan *plan, struct error *err)
{
    if (!mpirun_is_installed(plan, "mpirun")) {
        return error_set(err, ERROR_NOT_FOUND,
                         "%s needs Open MPI's mpirun, which is not on PATH; install it (on Debian: "
                         "apt-get install openmpi-bin)",
                         job->config->launcher);
    }
    plan->serves_others = true;
    return plan_command(job, line, plan, err) && plan_program(job, line, plan, err);
}

/* The first paragraph, and the second if it gives a detail: but not the path of our stand-in. */
static char *summarize(const char *message)
{
    const char *end = strstr(message, "\n\n");
    if (end && end > message && end[-1] == ':' && end[strspn(end, " \n")] != '/') {
        end = strstr(end + 2, "\n\n");
    }
    SCOPED(freep) char *start = xstrndup(message, end ? (size_t)(end - message) : strlen(message));
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, start, " \t\n");
    char *line = strv_join(&words, " ");
    if (str_ends(line, ":") || str_ends(line, ".")) {
        line[strlen(line) - 1] = '\0';
    }
    return line;
}

char *mpirun_complaint(const char *output)
{
    for (const char *start, *end; (start = strstr(output, RULE)); output = end + strlen(RULE)) {
        start += strlen(RULE);
        end = strstr(start, RULE);
        if (!end) {
            break;
        }
        SCOPED(freep) char *message = xstrndup(start, (size_t)(end - start));
        if (!str_starts(message, "WARNING")) {
            return summarize(message);
        }
    }
    return NULL;
}

char *mpirun_daemon_line(const char *command)
{
    const char *name = strstr(command, "orted ") ?: strstr(command, "prted ");
    if (!name) {
        return xstrdup(command);
    }
    const char *end = memrchr(command, ';', (size_t)(name - command));
    int before = end ? (int)(end + 1 - command) : 0;
    return xasprintf("%.*sexec env %s", before, command, command + before);
}
