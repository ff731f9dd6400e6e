#include "observe/failure/line_faults.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/str.h"

enum { USAGE_MAX_BYTES = 16 * 1024, NAME_MAX_BYTES = 100, HOSTS_MAX_BYTES = 3500 };

void line_faults_done(struct line_faults *notices)
{
    buf_done(&notices->usage);
    free(notices->mpi_hosts);
    free(notices->package);
    free(notices->network_error);
}

static const char *after_word(const struct line_fault *notice)
{
    return notice->word + strlen(notice->shape->word) - (notice->shape->word[0] == '^');
}

/* 0 for none, or for one that is absurd. */
static int number_at(const char *text)
{
    long number = text ? strtol(text, NULL, 10) : 0;
    return number > -NSIG && number < INT32_MAX ? (int)number : 0;
}

static struct fault *fault_from(const struct line_fault *notice, const char *cause)
{
    const struct known_message *shape = notice->shape;
    struct fault *fault = fault_new(shape->role, shape->traits);
    fault->code = shape->code;
    fault->hint = shape->hint;
    fault->cause = known_messages_tidy(cause);
    fault->order = notice->order;
    fault->origin = notice->origin;
    fault->origin.hooked = false;
    const char *nccl_rank = line_prefix_after(notice->text, "Rank ");
    if (fault->origin.rank == NO_RANK && nccl_rank && isdigit((unsigned char)*nccl_rank) &&
        nccl_rank[strspn(nccl_rank, "0123456789")] == ']') {
        fault->origin.rank = number_at(nccl_rank);
    }
    fault_add_line(fault, notice->text);
    return fault;
}

/* As Python gives it: negative for a signal. */
static struct fault *status_from(const struct line_fault *notice, int status, unsigned traits)
{
    struct fault *fault = fault_from(notice, "");
    fault->traits = TRAIT_FATAL | traits;
    if (status < 0) {
        fault_set_death(fault, "", -status);
    } else {
        fault_set_exit(fault, status);
    }
    return fault;
}

static struct fault *read_mpi_signal(const struct line_fault *notice)
{
    int signal = number_at(line_prefix_after(notice->text, "exited on signal "));
    if (signal <= 0 || signal >= NSIG) {
        return NULL;
    }
    struct fault *fault = status_from(notice, -signal, TRAIT_LAUNCHER);
    const char *host = line_prefix_after(notice->text, " on node ") ?: "";
    fault->origin.rank = number_at(after_word(notice));
    fault->origin.relayed = true;
    snprintf(fault->origin.host, sizeof(fault->origin.host), "%.*s", (int)strcspn(host, " "), host);
    return fault;
}

/* "spotter: rank 1 on algo-2 killed by SIGKILL at TIME", from our own launchers. */
static struct fault *read_rank_end(struct line_faults *notices, const struct line_fault *notice)
{
    const char *host = line_prefix_after(notice->text, " on ");
    const char *name = line_prefix_after(notice->text, " killed by ");
    int signal = name ? known_messages_signal(name) ?: number_at(str_after(name, "signal ")) : 0;
    int code = number_at(line_prefix_after(notice->text, " exited with code "));
    if (!host || signal < 0 || signal >= NSIG || code < 0 ||
        strstr(host, "after it was asked to stop")) {
        return NULL;
    }
    if (!signal && !code) {
        if (!TAKE_AND_SET(notices->has_finisher, true)) {
            notices->finisher = number_at(after_word(notice));
        }
        return NULL;
    }
    struct fault *fault = status_from(notice, signal ? -signal : code, TRAIT_LAUNCHER);
    fault->origin.rank = number_at(after_word(notice));
    buf_set_len(&fault->text, 0);
    return fault;
}

/* Unless it is told otherwise, mpirun fills one host's slots after another's. A long line has lost
 * its middle, so only the start of the list is kept. */
static void read_mpi_hosts(struct line_faults *notices, const char *list)
{
    size_t len = strcspn(list, " ");
    const char *cut = len > HOSTS_MAX_BYTES ? memrchr(list, ',', HOSTS_MAX_BYTES) : list + len;
    const char *mapping = line_prefix_after(list, "-map-by ");
    bool in_order = (!mapping || str_starts(mapping, "slot")) && !strstr(list, "-bynode") &&
                    !strstr(list, "pernode") && !strstr(list, "-rankfile") &&
                    !strstr(list, "-rank-by");
    free(notices->mpi_hosts);
    notices->mpi_hosts =
        in_order && cut && memchr(list, ',', len) ? xstrndup(list, (size_t)(cut - list)) : NULL;
}

void line_faults_place(const struct line_faults *notices, struct origin *origin)
{
    int64_t left = origin->relayed && !*origin->host ? origin->rank : NO_RANK;
    for (const char *at = notices->mpi_hosts; at && left >= 0; at = line_prefix_after(at, ",")) {
        size_t len = strcspn(at, ":,");
        left -= at[len] == ':' ? number_at(at + len + 1) : 1;
        if (left < 0) {
            snprintf(origin->host, sizeof(origin->host), "%.*s", (int)len, at);
        }
    }
}

static void name_rank(struct line_faults *notices, const char *number, bool relayed)
{
    notices->has_rank = number != NULL;
    notices->rank = number_at(number);
    notices->relayed = relayed;
}

static struct fault *read_table_status(struct line_faults *notices, const struct line_fault *notice)
{
    if (!TAKE_AND_SET(notices->has_rank, false)) {
        return NULL;
    }
    struct fault *fault = status_from(notice, number_at(after_word(notice)), TRAIT_LAUNCHER);
    fault->origin.rank = notices->rank;
    fault->origin.relayed = notices->relayed;
    if (TAKE_AND_SET(notices->in_root_cause, false)) {
        fault->order = notices->table_order; /* it is listed last, but came first */
    } else if (fault->signal == SIGTERM || (fault->signal == SIGKILL && notices->forced_kill)) {
        fault->role = FAULT_AFTERMATH;
    }
    buf_set_len(&fault->text, 0);
    return fault;
}

/* "Killed" alone from sh, or "run.sh: line 3:  4711 Killed    python train.py" from bash. */
static struct fault *read_shell_notice(const struct line_fault *notice)
{
    const char *rest = after_word(notice);
    size_t before = (size_t)(notice->word - notice->text);
    bool alone = before == 0 && (!*rest || str_eq(rest, " (core dumped)"));
    bool numbered = before > 2 && isdigit((unsigned char)notice->word[-2]) &&
                    memmem(notice->text, before, ": line ", strlen(": line "));
    return alone || numbered ? status_from(notice, -known_messages_signal(notice->word), 0) : NULL;
}

/* "slurmstepd: error: *** JOB 7 ON gpu3 CANCELLED AT ... ***" */
static struct fault *read_slurm(const struct line_fault *notice)
{
    const char *text = line_prefix_after(notice->text, "error: ") ?: notice->text;
    text += strspn(text, "* ");
    SCOPED(freep) char *cause = xasprintf("Slurm says: %.*s", (int)strcspn(text, "*"), text);
    return fault_from(notice, cause);
}

static struct fault *read_complaint(struct line_faults *notices, const struct line_fault *notice)
{
    struct fault *fault = fault_from(notice, notice->text);
    if (notices->usage.len > 0) {
        fault->role = FAULT_ERROR;
        fault->traits = TRAIT_FATAL | TRAIT_USAGE;
        fault->code = 2;
        buf_done(&fault->text);
        fault->text = TAKE_AND_SET(notices->usage, (struct buf){0});
        fault_add_line(fault, notice->text);
    }
    line_faults_claim(notices, fault);
    return fault;
}

static struct fault *read_no_match(struct line_faults *notices, const struct line_fault *notice)
{
    SCOPED(freep) char *error = TAKE(notices->network_error);
    struct fault *fault = fault_from(notice, notice->word);
    if (error) {
        SCOPED(freep) char *no_match = TAKE(fault->cause);
        fault->context = xasprintf("then %s", no_match);
        fault->cause = xasprintf("pip could not reach its index: %s", error);
    }
    return fault;
}

/* "... broken by 'NewConnectionError('<... object at 0x7f>: Failed to ...')': /simple/x/" */
static void read_retry(struct line_faults *notices, const char *text)
{
    const char *whole = line_prefix_after(text, "broken by '") ?: text;
    const char *error = line_prefix_after(whole, ">: ") ?: line_prefix_after(whole, "): ") ?: whole;
    const char *end = strstr(error, "')': ") ?: strstr(error, "\")': ") ?: strchr(error, '\0');
    free(notices->network_error);
    notices->network_error = xstrndup(error, MIN((size_t)(end - error), FAULT_CAUSE_MAX_BYTES));
}

static void read_package(struct line_faults *notices, const struct line_fault *notice)
{
    const char *name = after_word(notice);
    if (str_starts(notice->word, "Processing ")) {
        name = notice->word + strlen("Processing ");
    }
    free(notices->package);
    notices->package = xstrndup(name, MIN(strcspn(name, " "), NAME_MAX_BYTES));
    free(TAKE(notices->network_error));
}

/* Lines that only prepare for a later one give NULL. */
static struct fault *read_fault(struct line_faults *notices, const struct line_fault *notice)
{
    const char *rest = after_word(notice);
    struct fault *fault = NULL;
    switch (notice->shape->reading) {
    case READ_LINE:
        return fault_from(notice, notice->text);
    case READ_FROM_WORD:
        return fault_from(notice, notice->word);
    case READ_AFTER_WORD:
        return fault_from(notice, rest);
    case READ_COMPLAINT:
        return read_complaint(notices, notice);
    case READ_SLURM:
        return read_slurm(notice);
    case READ_SHELL_NOTICE:
        return read_shell_notice(notice);
    case READ_NO_MATCH:
        return read_no_match(notices, notice);
    case READ_TOOLKIT_STATUS:
        return number_at(rest) ? status_from(notice, number_at(rest), TRAIT_STATUS) : NULL;
    case READ_LAUNCHER_STATUS:
        return number_at(rest) ? status_from(notice, number_at(rest), TRAIT_LAUNCHER) : NULL;
    case READ_RANK_END:
        return read_rank_end(notices, notice);
    case READ_MPI_HOSTS:
        read_mpi_hosts(notices, rest);
        break;
    case READ_MPI_SIGNAL:
        return read_mpi_signal(notice);
    case READ_TABLE_STATUS:
        return read_table_status(notices, notice);
    case READ_ENQUEUED:
        fault = fault_from(notice, notice->text);
        fault->enqueued = number_at(rest);
        break;
    case READ_MPI_ABORT:
        fault = fault_from(notice, "called MPI_Abort");
        fault->role = FAULT_EXIT;
        fault->traits = TRAIT_FATAL | TRAIT_LAUNCHER;
        fault->origin.rank = number_at(rest);
        fault->origin.relayed = true;
        break;
    case READ_MPI_NAME:
        name_rank(notices, line_prefix_after(rest, "],"), true);
        break;
    case READ_TABLE_RANK:
        name_rank(notices, rest, false);
        break;
    case READ_TABLE_START:
        notices->table_order = notice->order;
        break;
    case READ_TABLE_ROOT:
        notices->in_root_cause = true;
        break;
    case READ_FORCED_KILL:
        notices->forced_kill = true;
        break;
    case READ_USAGE:
        buf_set_len(&notices->usage, 0);
        buf_printf(&notices->usage, "%s\n", notice->text);
        break;
    case READ_PACKAGE:
        read_package(notices, notice);
        break;
    case READ_BUILD_START:
    case READ_BUILD_END:
        notices->building = notice->shape->reading == READ_BUILD_START;
        break;
    case READ_RETRY:
        read_retry(notices, notice->text);
        break;
    case READ_NOTHING:
    case READ_EXCEPTION:
        break;
    }
    return fault;
}

enum line_fault_result line_faults_read(struct line_faults *notices,
                                        const struct line_fault *notice, struct fault **ret_fault)
{
    enum known_message_kind reading = notice->shape->reading;
    struct fault *fault = read_fault(notices, notice);
    if (fault) {
        line_faults_place(notices, &fault->origin);
        *ret_fault = fault;
        return NOTICE_KEPT;
    }
    if (reading == READ_PACKAGE || reading == READ_SHELL_NOTICE || reading == READ_MPI_HOSTS) {
        return NOTICE_ORDINARY; /* these words are common in any log */
    }
    return reading == READ_NOTHING || reading == READ_RANK_END ? NOTICE_NOISE : NOTICE_KEPT;
}

void line_faults_pass(struct line_faults *notices, const char *line)
{
    struct buf *usage = &notices->usage;
    bool goes_on = *line && strchr(" [-{(", *line);
    if (!goes_on) {
        buf_set_len(usage, 0);
    } else if (usage->len > 0 && usage->len < USAGE_MAX_BYTES) {
        buf_printf(usage, "%s\n", line);
    }
}

void line_faults_claim(const struct line_faults *notices, struct fault *fault)
{
    if (notices->building) {
        SCOPED(freep) char *cause = TAKE(fault->cause);
        fault->cause =
            xasprintf("pip could not build %s: %s", notices->package ?: "a package", cause);
        fault->role = FAULT_ERROR;
        fault->traits |= TRAIT_FATAL;
        fault->code = 1;
        fault->hint = NULL;
        json_decref(TAKE(fault->frame));
    }
}
