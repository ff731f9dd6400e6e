/* keeper_abroad: runs a job's keeper on its first host in a cluster, which has neither the job's
 * row nor its folder. It rebuilds both from the job's stream, in a home of its own, and adds to
 * that stream for the relay and for the next keeper. */
#pragma once

/* `orders_path` is described in backend_cluster.h. The keeper's two descriptors must be open, on
 * anything. Returns the exit code. */
int keeper_abroad_main(const char *orders_path);
