#include "host/agent/spot_notice.h"

#include "aws/source.h"
#include "aws/wire.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/str.h"

enum { LOOK_EVERY_MS = 2000, FAILURES_BEFORE_WARNING = 10 };

struct spot_notice {
    struct loop *loop;
    struct loop_source *timer;
    spot_notice_callback *callback; /* NULL once it is being freed */
    void *arg;
    bool looking;
    int failures;

    /* The worker's, while it is looking. */
    struct aws_config config;
    bool answered;
    int64_t due_wall_ms;
    struct error error;
};

static bool file_starts(const char *path, const char *prefix)
{
    SCOPED(buf_done) struct buf text = {0};
    struct error ignored;
    return fs_read(path, 256, &text, &ignored) && str_starts(buf_str(&text), prefix);
}

/* Told from the firmware, so that no other machine ever sends to the metadata address. */
static bool on_ec2(void)
{
    return aws_env("AWS_EC2_METADATA_SERVICE_ENDPOINT") ||
           file_starts("/sys/devices/virtual/dmi/id/sys_vendor", "Amazon EC2") ||
           file_starts("/sys/hypervisor/uuid", "ec2");
}

static void look(void *arg)
{
    struct spot_notice *notice = arg;
    SCOPED(buf_done) struct buf body = {0};
    SCOPED_JSON json_t *json = NULL;
    struct error *err = &notice->error;
    notice->due_wall_ms = 0;
    if (!source_instance_get(&notice->config, "meta-data/spot/instance-action", &body, err)) {
        notice->answered = err->kind == ERROR_NOT_FOUND;
        return;
    }
    notice->answered = json_parse(buf_str(&body), body.len, &json, err) &&
                       (wire_parse_time(json_get_str(json, "time"), &notice->due_wall_ms) ||
                        error_set(err, ERROR_INVALID, "the notice has no time"));
}

static void looked(void *arg)
{
    struct spot_notice *notice = arg;
    notice->looking = false;
    if (!notice->callback) {
        loop_quit(notice->loop);
        return;
    }
    loop_timer_set(notice->timer, LOOK_EVERY_MS);
    notice->failures = notice->answered ? 0 : notice->failures + 1;
    if (notice->failures == FAILURES_BEFORE_WARNING) {
        log_warning("a spot interruption would come unannounced: %s", notice->error.text);
    }
    if (notice->answered) {
        notice->callback(MAX(notice->due_wall_ms - clock_wall_ms(), 0), notice->arg);
    }
}

static void start_looking(void *arg)
{
    struct spot_notice *notice = arg;
    notice->looking = true;
    loop_task(notice->loop, look, looked, notice);
}

struct spot_notice *spot_notice_watch(struct loop *loop, spot_notice_callback *callback, void *arg)
{
    if (aws_is_true(aws_env("AWS_EC2_METADATA_DISABLED")) || !on_ec2()) {
        return NULL;
    }
    struct spot_notice *notice = xmalloc(sizeof(*notice));
    *notice = (struct spot_notice){.loop = loop, .callback = callback, .arg = arg};
    struct error ignored; /* a broken config file hides no variable, and has S3 to complain of it */
    aws_config_load(&notice->config, &ignored);
    notice->timer = loop_timer(loop, start_looking, notice);
    loop_timer_set(notice->timer, 0);
    return notice;
}

void spot_notice_free(struct spot_notice *notice)
{
    if (!notice) {
        return;
    }
    notice->callback = NULL;
    loop_source_free(notice->timer);
    while (notice->looking) {
        loop_run(notice->loop);
    }
    aws_config_done(&notice->config);
    free(notice);
}

int64_t spot_notice_grace_ms(int64_t left_ms)
{
    return left_ms - left_ms / 3;
}
