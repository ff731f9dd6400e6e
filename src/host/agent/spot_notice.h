/* notice: watches for EC2's notice that this spot instance is about to be taken away. */
#pragma once

#include "sys/loop.h"

/* What SageMaker and EC2 give, and what a SIGUSR1 is taken to mean. */
#define NOTICE_DEFAULT_MS INT64_C(120000)

/* Called after each look. `left_ms` is the time until the instance goes, or 0 without a notice. */
typedef void notice_callback(int64_t left_ms, void *arg);

struct notice;

/* NULL off EC2, and under AWS_EC2_METADATA_DISABLED. */
struct notice *notice_watch(struct loop *loop, notice_callback *callback, void *arg);

/* Runs the loop until a look that is under way has ended. Accepts NULL. */
void notice_free(struct notice *notice);

/* The script's share of the time left. The rest is for the upload. */
int64_t notice_grace_ms(int64_t left_ms);
