/* pod: is the first process of each of a job's pods. It runs its host's agent for each attempt that
 * the hub starts, so a retry needs no new pod. In the first pod it also runs the keeper. */
#pragma once

/* Returns the exit code: 0 only once the job has ended, since the Job then takes the host for done.
 */
int pod_main(void);
