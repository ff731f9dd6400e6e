/* stacks: finds out where processes are. Nothing is paused, signalled or written. Not for the
 * loop's thread.
 *
 * A process is the JSON object
 *   Pid, Name
 *   Kernel      its first thread as the kernel sees it: "reading a pipe"
 *   Threads     [{Name?, Id?, Running, Frames}], the main one first; only for Python. Id is the
 *               thread's name in /proc/PID/task. Frames is a stack (frame.h), whose deepest frame
 *               and deepest one of the user's also have their Code
 *   Rank        where it is known
 *   Variables   {name: text}: what it was told about the ranks
 *   Mpi         true if it has loaded an MPI library
 *   Spinning    true if it has been found, without frames, to wait for other ranks
 *   Faulthandler   true if SIGABRT would make it print its stacks
 *   MaySave     true if it handles SIGTERM, and not only to pass it on
 *   Problem     why a Python process has no Threads */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "sys/proctree.h"

/* A container's first process is given no longer than this, for all processes together. */
#define STACKS_TIMEOUT_MS (10 * SECOND_MS)

/* `contained` says that the job runs in a container. Its first process is then asked about a
 * process that we may not read (stack_service.h). */
json_t *stacks_of_process(pid_t pid, bool contained, int64_t deadline_ms);

/* An array of the first few hundred, without our launchers. */
json_t *stacks_of_tree(const struct proctree *tree, bool contained);

/* In a container's first process: answers such questions from now on. */
void stacks_serve(int listener);
