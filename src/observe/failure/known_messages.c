#include "observe/failure/known_messages.h"

#include <signal.h>
#include <string.h>

#include "base/str.h"

#define ABORTED (128 + SIGABRT)

static const char note_toolkit[] =
    "that package comes with AWS's training images, so run the job in one, or read variables such "
    "as SM_MODEL_DIR and SM_HPS instead";
static const char hint_cuda[] =
    "CUDA reports faults late, so the line may be a later one than the faulty call. "
    "CUDA_LAUNCH_BLOCKING=1 in the job's environment makes it exact.";
static const char hint_module[] =
    "A package must be in requirements.txt, in pyproject.toml or in the image, and your own "
    "module in the source folder.";
static const char hint_debugger[] =
    "A debugger such as breakpoint() needs the terminal: use 'spotter run --interactive'.";

/* The first row that fits wins. */
static const struct known_message shapes[] = {
    {"^spotter: warning: ", .reading = READ_NOTHING},
    {"^spotter: rank ", .reading = READ_RANK_END},

    /* Slurm */
    {" CANCELLED AT ", .reading = READ_SLURM, FAULT_SCHEDULER},
    {" oom_kill event", .reading = READ_SLURM, FAULT_SCHEDULER, TRAIT_MEMORY},
    {" oom-kill event", .reading = READ_SLURM, FAULT_SCHEDULER, TRAIT_MEMORY},

    /* CUDA. Its faults come first, since the NCCL watchdog may be the one to report them. */
    {"Tried to allocate more than 1EB", .reading = READ_LINE, FAULT_ERROR,
     TRAIT_FATAL | TRAIT_GARBLED, 1},
    {"CUDA out of memory", .reading = READ_EXCEPTION, FAULT_ERROR},
    {"CUDA error: ", .reading = READ_FROM_WORD, FAULT_ERROR, TRAIT_FATAL, ABORTED, hint_cuda},

    /* Collectives */
    {"Watchdog caught collective operation timeout", .reading = READ_FROM_WORD, FAULT_TIMEOUT},
    {"ast enqueued NCCL work: ", .reading = READ_ENQUEUED, FAULT_AFTERMATH},
    {"last enqueued work: ", .reading = READ_ENQUEUED, FAULT_AFTERMATH},
    {"watchdog got stuck", .reading = READ_FROM_WORD, FAULT_AFTERMATH},
    {"ms for recv operation", .reading = READ_EXCEPTION, FAULT_TIMEOUT},
    {"ms for send operation", .reading = READ_EXCEPTION, FAULT_TIMEOUT},
    {"DistStoreError: ", .reading = READ_EXCEPTION, FAULT_TIMEOUT},
    {"RendezvousTimeoutError", .reading = READ_EXCEPTION, FAULT_TIMEOUT},
    {"Connection closed by peer", .reading = READ_FROM_WORD, FAULT_LOST_PEER},
    {"/pair.cc:", .reading = READ_LINE, FAULT_LOST_PEER},
    {"DistNetworkError: Failed to recv", .reading = READ_EXCEPTION, FAULT_LOST_PEER},
    {"DistNetworkError: Connection reset", .reading = READ_EXCEPTION, FAULT_LOST_PEER},
    {"RendezvousConnectionError", .reading = READ_EXCEPTION, FAULT_LOST_PEER},
    {"NCCL communicator was aborted", .reading = READ_FROM_WORD, FAULT_LOST_PEER},
    {"remote process exited", .reading = READ_FROM_WORD, FAULT_LOST_PEER},
    {"Horovod has been shut down", .reading = READ_FROM_WORD, FAULT_LOST_PEER},

    /* Workers and children */
    {"Unexpected bus error", .reading = READ_FROM_WORD, FAULT_AFTERMATH, TRAIT_SHARED},
    {"is killed by signal: ", .reading = READ_EXCEPTION, FAULT_DEATH, TRAIT_NO_PLACE},
    {") exited unexpectedly", .reading = READ_EXCEPTION, FAULT_LOST_PEER, TRAIT_NO_PLACE},
    {"BrokenProcessPool", .reading = READ_EXCEPTION, FAULT_LOST_PEER},
    {"ProcessExitedException", .reading = READ_EXCEPTION, FAULT_WRAPPER,
     TRAIT_LAUNCHER | TRAIT_NO_PLACE},
    {"ChildFailedError", .reading = READ_EXCEPTION, FAULT_WRAPPER, TRAIT_LAUNCHER | TRAIT_NO_PLACE},
    {"SignalException", .reading = READ_EXCEPTION, FAULT_WRAPPER, TRAIT_LAUNCHER | TRAIT_NO_PLACE},
    {"CalledProcessError", .reading = READ_EXCEPTION, FAULT_WRAPPER},
    {"UnexpectedStatusException", .reading = READ_EXCEPTION, FAULT_WRAPPER},
    {"Reporting training FAILURE", .reading = READ_FROM_WORD, FAULT_WRAPPER},
    {"^ExitCode ", .reading = READ_TOOLKIT_STATUS},

    /* Writes */
    {"unable to allocate shared memory", .reading = READ_EXCEPTION, FAULT_ERROR, TRAIT_SHARED},
    {"</torch_", .reading = READ_EXCEPTION, FAULT_ERROR, TRAIT_SHARED},
    {"No space left on device", .reading = READ_LINE, FAULT_REMARK, TRAIT_WRITE},
    {"iostream error", .reading = READ_EXCEPTION, FAULT_ERROR, TRAIT_WRITE},
    {"file write failed", .reading = READ_EXCEPTION, FAULT_ERROR, TRAIT_WRITE},
    {"unexpected pos", .reading = READ_EXCEPTION, FAULT_ERROR, TRAIT_WRITE},
    {"No module named 'sagemaker_training'", .reading = READ_EXCEPTION, FAULT_ERROR,
     .note = note_toolkit},
    {"No module named 'sagemaker_containers'", .reading = READ_EXCEPTION, FAULT_ERROR,
     .note = note_toolkit},
    {"ModuleNotFoundError", .reading = READ_EXCEPTION, FAULT_ERROR, .hint = hint_module},
    {"BdbQuit", .reading = READ_EXCEPTION, FAULT_ERROR, .hint = hint_debugger},

    /* Launchers */
    {"Error while finding module specification for 'torch.", .reading = READ_FROM_WORD, FAULT_ERROR,
     TRAIT_FATAL, 1, hint_module},
    {"Open MPI started no rank: ", .reading = READ_FROM_WORD, FAULT_ERROR, TRAIT_FATAL, 1},
    {"mpirun --host ", .reading = READ_MPI_HOSTS},
    {"^Primary job  terminated normally", .reading = READ_FROM_WORD, FAULT_WRAPPER, TRAIT_LAUNCHER},
    {"noticed that process rank ", .reading = READ_MPI_SIGNAL},
    {"^Process name: [[", .reading = READ_MPI_NAME},
    {"^Exit code:  ", .reading = READ_TABLE_STATUS},
    {"MPI_ABORT was invoked on rank ", .reading = READ_MPI_ABORT},

    /* DeepSpeed shows the command of its last rank, whichever one failed, so no rank is read. */
    {" exits with return code = ", .reading = READ_LAUNCHER_STATUS},
    {"sigkill_handler] ", .reading = READ_NOTHING},

    /* torchrun */
    {"^Failures:", .reading = READ_TABLE_START},
    {"^Root Cause (first", .reading = READ_TABLE_ROOT},
    {"^rank      : ", .reading = READ_TABLE_RANK},
    {"^exitcode  : ", .reading = READ_TABLE_STATUS},
    {"forcefully exiting via", .reading = READ_FORCED_KILL},

    /* pip */
    {"^Collecting ", .reading = READ_PACKAGE},
    {"^Processing ./", .reading = READ_PACKAGE},
    {"^Processing /", .reading = READ_PACKAGE},
    {"^Building wheel for ", .reading = READ_PACKAGE},
    {"^error: subprocess-exited-with-error", .reading = READ_BUILD_START},
    {"^[end of output]", .reading = READ_BUILD_END},
    {"^WARNING: Retrying (Retry(", .reading = READ_RETRY},
    {"No matching distribution found", .reading = READ_NO_MATCH, FAULT_ERROR, TRAIT_FATAL, 1},
    {"ERROR: Cannot install ", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, 1},
    {"Invalid requirement: ", .reading = READ_FROM_WORD, FAULT_ERROR, TRAIT_FATAL, 1},
    {"Could not install packages due", .reading = READ_FROM_WORD, FAULT_ERROR, TRAIT_FATAL, 1},
    {"THESE PACKAGES DO NOT MATCH", .reading = READ_FROM_WORD, FAULT_ERROR, TRAIT_FATAL, 1},
    {"^error: externally-managed-environment", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, 1},
    {"Could not open requirements file", .reading = READ_FROM_WORD, FAULT_ERROR, TRAIT_FATAL, 1},
    {"Failed building wheel for ", .reading = READ_FROM_WORD, FAULT_WRAPPER},
    {"metadata-generation-failed", .reading = READ_FROM_WORD, FAULT_WRAPPER},

    /* Noise */
    {"pip's dependency resolver", .reading = READ_NOTHING},
    {"Could not find a version that", .reading = READ_NOTHING},
    {"^[notice] ", .reading = READ_NOTHING},
    {"^wandb:", .reading = READ_NOTHING},
    {"^frame #", .reading = READ_NOTHING},
    {" NCCL INFO ", .reading = READ_NOTHING},
    {" ProcessGroupNCCL.cpp:", .reading = READ_NOTHING},
    {"torch/distributed/elastic/", .reading = READ_NOTHING},
    {"torch/multiprocessing/spawn.py:", .reading = READ_NOTHING},
    {"^terminate called ", .reading = READ_NOTHING},
    {"^Exception in thread \"", .reading = READ_LINE, FAULT_REMARK}, /* the JVM's, not Python's */
    {"^Exception in thread ", .reading = READ_NOTHING},
    {"^srun: error: ", .reading = READ_NOTHING},
    {"^An error occurred with exit code ", .reading = READ_NOTHING},
    {"^Error executing job with overrides", .reading = READ_NOTHING},
    {"HYDRA_FULL_ERROR", .reading = READ_NOTHING},
    {"Warning: ", .reading = READ_NOTHING},

    /* C and C++ */
    {"^what():  ", .reading = READ_AFTER_WORD, FAULT_ERROR, TRAIT_FATAL, ABORTED},
    {": Assertion `", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, ABORTED},
    {"^free(): ", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, ABORTED},
    {"^malloc(): ", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, ABORTED},
    {"^double free or corruption", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, ABORTED},

    /* Shells */
    {": command not found", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, 127},
    {": not found", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, 127},
    {": error while loading shared libraries", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, 127},
    {": can't open file '", .reading = READ_LINE, FAULT_ERROR, TRAIT_FATAL, 2},
    {"Killed", .reading = READ_SHELL_NOTICE},
    {"Aborted", .reading = READ_SHELL_NOTICE},
    {"Bus error", .reading = READ_SHELL_NOTICE},
    {"Segmentation fault", .reading = READ_SHELL_NOTICE},
    {"Illegal instruction", .reading = READ_SHELL_NOTICE},

    /* Any program */
    {"^usage: ", .reading = READ_USAGE},
    {": error: ", .reading = READ_COMPLAINT, FAULT_REMARK},
    {"fatal error: ", .reading = READ_COMPLAINT, FAULT_REMARK},
    {"^error: ", .reading = READ_COMPLAINT, FAULT_REMARK},
    {"^Error: ", .reading = READ_LINE, FAULT_REMARK},
    {"^ERROR:", .reading = READ_LINE, FAULT_REMARK},
};

static const char *word_of(const struct known_message *shape)
{
    return shape->word + (shape->word[0] == '^');
}

void known_messages_add_words(struct word_search *faults, struct word_search *lines)
{
    for (const struct known_message *shape = shapes; shape < shapes + ARRAY_LEN(shapes); shape++) {
        if (shape->reading != READ_EXCEPTION && shape->reading != READ_NOTHING) {
            word_search_add(faults, word_of(shape));
        }
        if (shape->reading != READ_EXCEPTION) {
            word_search_add(lines, word_of(shape));
        }
    }
}

const struct known_message *known_messages_of_line(const char *text, const char **ret_word)
{
    const char *first_space = strchrnul(text, ' ');
    for (const struct known_message *shape = shapes; shape < shapes + ARRAY_LEN(shapes); shape++) {
        const char *word = shape->reading == READ_EXCEPTION ? NULL : strstr(text, word_of(shape));
        if (word && (shape->word[0] != '^' || word <= first_space)) {
            *ret_word = word;
            return shape;
        }
    }
    return NULL;
}

const struct known_message *known_messages_of_exception(const char *text)
{
    for (const struct known_message *shape = shapes; shape < shapes + ARRAY_LEN(shapes); shape++) {
        if (shape->reading != READ_NOTHING && shape->word[0] != '^' && strstr(text, shape->word)) {
            return shape;
        }
    }
    return NULL;
}

bool known_messages_is_about_a_link(const char *text)
{
    static const char *const words[] = {
        "ConnectionResetError",
        "ConnectionRefusedError",
        "ConnectionAbortedError",
        "BrokenPipeError",
        "Connection reset",
        "Connection refused",
        "Broken pipe",
        "Socket closed",
        "DistNetworkError",
        "UnavailableError",
        "HorovodInternalError",
        "MPI_ERR_PROC_FAILED",
        "EOFError",
    };
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (strstr(text, words[i])) {
            return true;
        }
    }
    return false;
}

int known_messages_signal(const char *text)
{
    const char *name = str_after(text, "SIG");
    for (int signal = 1; signal < SIGRTMIN; signal++) {
        const char *known = name ? sigabbrev_np(signal) : sigdescr_np(signal);
        if (known && str_starts(name ?: text, known)) {
            return signal;
        }
    }
    return str_starts(text, "Floating-point exception") ? SIGFPE : 0;
}

/* "[/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:553] " */
static void cut_source_path(char *text)
{
    char *open = strstr(text, "[/") ?: strstr(text, "[../");
    char *close = open ? strstr(open, "] ") : NULL;
    if (close && memmem(open, (size_t)(close - open), ".cc:", 4)) {
        memmove(open, close + 2, strlen(close + 2) + 1);
    }
}

char *known_messages_tidy(const char *message)
{
    static const char *const advice[] = {
        " Including non-PyTorch memory",
        " Of the allocated memory",
        " If reserved ",
        " This is typically caused",
    };
    SCOPED(freep) char *text = xstrndup(message, strnlen(message, FAULT_CAUSE_MAX_BYTES));
    for (size_t i = 0; i < ARRAY_LEN(advice); i++) {
        char *start = strstr(text, advice[i]);
        if (start) {
            *start = '\0';
        }
    }
    cut_source_path(text);
    return xstrdup(str_trim(text));
}
