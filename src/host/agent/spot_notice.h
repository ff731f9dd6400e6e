/* spot_notice: watches for EC2's notice that this spot instance is about to be taken away. */
#pragma once

#include "sys/loop.h"

/* What SageMaker and EC2 give, and what a SIGUSR1 is taken to mean. */
#define SPOT_NOTICE_DEFAULT_MS INT64_C(120000)

/* Called after each look. `left_ms` is the time until the instance goes, or 0 without a notice. */
typedef void spot_notice_callback(int64_t left_ms, void *arg);

struct spot_notice;

/* NULL off EC2, and under AWS_EC2_METADATA_DISABLED. */
struct spot_notice *spot_notice_watch(struct loop *loop, spot_notice_callback *callback, void *arg);

/* Runs the loop until a look that is under way has ended. Accepts NULL. */
void spot_notice_free(struct spot_notice *notice);

/* The script's share of the time left. The rest is for the upload. */
int64_t spot_notice_grace_ms(int64_t left_ms);
