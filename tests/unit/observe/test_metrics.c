#include <fcntl.h>
#include <float.h>
#include <math.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/utf8.h"
#include "cli/plot.h"
#include "formats/tfevents.h"
#include "observe/metrics/downsample.h"
#include "observe/metrics/match_queue.h"
#include "observe/metrics/tensorboard_find.h"
#include "unit.h"

static struct metric_regex *patterns_of(const char *regex)
{
    SCOPED_JSON json_t *request = json_pack("{s{s[{ss ss}]}}", "AlgorithmSpecification",
                                            "MetricDefinitions", "Name", "m", "Regex", regex);
    return metric_regex_new(
        json_object_get(json_object_get(request, "AlgorithmSpecification"), "MetricDefinitions"));
}

/* As in "1.5 nan 2@3", where 3 is a rank. A loss that no regex found has its name. */
static char *describe(const struct points *points)
{
    struct buf text = {0};
    VEC_EACH(point, points) {
        buf_add_str(&text, text.len > 0 ? " " : "");
        if (point->source == METRIC_GAP) {
            buf_add_str(&text, "gap");
        } else if (point->source == METRIC_PRINTED) {
            buf_printf(&text, "%s=%g", point->name, point->value);
        } else {
            buf_printf(&text, "%.10g", point->value);
        }
        if (point->rank != METRIC_NO_RANK) {
            buf_printf(&text, "@%d", point->rank);
        }
    }
    return buf_take(&text);
}

static char *match_all(const char *regex, struct match_queue *backlog)
{
    SCOPED(match_queue_reader_done)
    struct match_queue_reader reader = {.patterns = regex ? patterns_of(regex) : NULL};
    SCOPED(points_done) struct points points = {0};
    do {
        match_queue_reader_feed(&reader, backlog);
    } while (match_queue_reader_match(&reader, true, &points));
    return describe(&points);
}

static char *match_bytewise(const char *regex, const char *output)
{
    struct match_queue backlog = {0};
    for (; *output; output++) {
        match_queue_add(&backlog, false, output, 1, 1);
    }
    return match_all(regex, &backlog);
}

TEST(regexes_find_numbers)
{
    static const char *const cases[][3] = {
        {"loss=(.*?);", "loss=1;acc=2;\nloss= -2.5e-3;", "1 -0.0025"},
        {"loss=(.*?) ", "loss=1 \r\n", "1"},
        {"a=(\\d+)|b=(\\d+)", "b=2\na=1\n", "2 1"},
        {"loss=\\K\\S+", "loss=4.\nloss=5%\n", "4 5"},
        {"^loss (\\S+)$", "[rank 3] loss 1\n[1,2]<stdout>:loss 2\n", "1@3 2@2"},
        {"^loss (\\S+)$", "2025-01-31 14:05:09,123 loss 1\n", "1"},
        {"(\\d+)", "[rank 3] step 7\n", "7@3"},
        {"\\[rank 0\\] (\\d+)", "[rank 1] 6\n[rank 0] 7\n", "7@0"},
        {"loss: (\\S+)$", "\033[1mloss\033[0m: \033[32m0.5\033[0m\n", "0.5"},
        {"loss=(\\S+)", "\rloss=3\rloss=2\rloss=1\n", "1"},
        {"é=(\\d)", "\xff\xfe é=1\n", "1"},
        {"loss=(\\S+)", "loss=NaN\nloss=-inf,\nloss=Infinity\nloss=info\n", "nan -inf inf"},
        {"loss=([0-9\\.]+),", "loss=nan, x\nloss=-inf, x\nloss=nano, x\n", "nan -inf"},
        {"loss.*?(\\d+\\.\\d+)", "loss: nan acc: 0.5\nloss: 1.0 norm: inf\n", "nan 1"},
        {"loss.*?([0-9.]+)", "loss 1\nchecking loss for nan\nloss nan\n", "1 nan"},
        {"loss=(\\S+)", "\rloss=3\rloss=inf\rloss=nan\rloss=nan\rloss=2\rloss=1\n", "inf nan 2 1"},
        {"lr=([0-9.]+)", "lr=5e-05,\nlr=1.5E+3\nlr=2e3\nlr=3e4f\nlr=7epochs\n",
         "5e-05 1500 2000 3 7"},
        {"lr=(-?\\d\\.\\d\\d)", "lr=-1.2345e-3\nlr=1.2345\n", "-0.0012345 1.2345"},
        {"([0-9.]+)$", "lr 5e-05\nlr=-2.5e-3\nrun-1e-2\n", "5e-05 -0.0025 0.01"},
        {"n=([0-9.]+)", "n=1,234,567.5\nn=1,23\nn=0,125\nn=1,250,0.5\nn=12, 345\n",
         "1234567.5 gap 1 12"},
        {"n=(\\S+)", "n=-12,345\nn=1234,567\n", "-12345 gap"},
        {"n=(\\S+)", "n=3.2D-02\nn=1.5k\nn=1_000\nn=\xe2\x88\x92.3\nn=0x1p-3\nn=5ms\nn=1,a=2\n",
         "0.032 1500 1000 -0.3 0.125 5 1"},
        {"n=(\\S+)", "n=0,25\nn=12:30\nn=1.2.3\nn=3/4\nn=2M\nn=1e400\nn=1.234,5\nn=2x10^3\n",
         "gap"},
        {"n=([0-9.]+)", "n=1.5k\nn=1_000\nn=3/10\nn=0.5,0.3\nn=2M\n", "1500 1000 3 0.5 gap"},
        {"n=([0-9.]+)[kM]", "n=1.5k\nn=2M\n", "1.5 2"},
        {"n=(\\d+)", "n=0.25\n", "0.25"},
        {"n=(\\d+)\\.", "n=3.25\n", "3"},
        {"n=\\d+\\.(\\d+)", "n=3.25\n", "25"},
        {"n.*([0-9.]+)", "n=-0.25\nn-12\n", "-0.25 12"},
        {"n=(\\d+),\\d", "n=3,25\n", "3"},
        {"([0-9.]+) tokens", "at 12,345 tokens\n", "12345"},
        {"^\\d+,(\\d+)", "100,250\n", "250"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_owned_equal(match_bytewise(cases[i][0], cases[i][1]), cases[i][2]);
    }
}

TEST(the_losses_of_frameworks_need_no_regex)
{
    enum { FILLER = 3000 }; /* which the queue may leave out */
    static const char *const cases[][2] = {
        {"{'loss': 0.41, 'grad_norm': inf, 'learning_rate': 5e-05, 'epoch': 0.5}\n", "loss=0.41"},
        {"[rank 1] {'eval_loss': '1.946', 'eval_runtime': '0.07', 'epoch': '1'}\n",
         "eval_loss=1.946@1"},
        {"{'eval_loss': 1, 'eval_accuracy': 0.9, 'eval_steps_per_second': 3, 'epoch': 1}\n",
         "eval_loss=1 eval_accuracy=0.9"},
        {"4/4 - 5ms/step - acc: 0.8 - loss: 1 - val_acc: 0.7\n", "loss=1 val_acc=0.7"},
        {"1/3 [00:00<00:00, 8.6it/s, loss=1,232.5, loss_fn=1cycle]\n", "loss=1232.5"},
        {"1/3 [8.6it/s, loss=0,25]\n2/3 [8.6it/s, loss=3/4]\n", "gap"},
        {"1/3 [8.6it/s, loss=2, val_loss=1.2\n", "loss=2 gap"},
        {"{'loss': nan, 'loss_scale': 1024, 'epoch': 1}\n", "loss=nan"},
        {"4/4 - 2s - 541ms/step - loss: 1.2e-04 - mae: 0.09 - val_loss: 0.01\n",
         "loss=0.00012 val_loss=0.01"},
        {"\r1/4 \033[1m1s\033[0m 4s/step - loss: 3\b\b\r2/4 4s/step - loss: nan\b\b\r4/4 1s/step - "
         "loss: 1\n",
         "loss=nan loss=1"},
        {"\rEpoch 1: 1/3 [00:00<00:00, 8.6it/s, v_num=0, train_loss=1.860, val_loss=2]"
         "\rEpoch 1: 2/3 [00:00<00:00, 8.6it/s, v_num=0, train_loss=1.860, val_loss=2]"
         "\rEpoch 1: 2/3 [00:00<00:00, 2.0s/it, v_num=0, train_loss=1.5, val_loss=2]\n",
         "train_loss=1.86 val_loss=2 train_loss=1.5"},
        {"\r0/3 [00:00<?, ?it/s, loss=nan, v_num=0]\r1/3 [9it/s, loss=2, v_num=0]\n", "loss=2"},
        {"Epoch 1/1 3/3 0:00:00 16.16it/s v_num: 1.000\n                                "
         "train_loss: 0.732 \n",
         "train_loss=0.732"},
        {"loss: 3\n{'loss': 'mse', 'epoch': 3}\n{'lr': 1, 'aux_loss': 0.1}\n9it/s, across=2]\n",
         ""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(freep)
        char *output = xasprintf("a\n%0*d\nb\n%sc\n%0*d\nd\n", FILLER, 0, cases[i][0], FILLER, 0);
        for (size_t cut = FILLER; cut <= strlen(output) - FILLER; cut++) {
            struct match_queue backlog = {.only_losses = true};
            match_queue_add(&backlog, false, output, cut, 1);
            match_queue_add(&backlog, false, output + cut, strlen(output + cut), 1);
            assert_owned_equal(match_all(NULL, &backlog), cases[i][1]);
        }
    }
}

static void keep_message(enum log_level level, const char *line, void *messages)
{
    (void)level;
    buf_add_str(messages, line);
}

TEST(a_regex_that_does_not_work_is_named_once)
{
    SCOPED(buf_done) struct buf said = {0};
    log_redirect(keep_message, &said);
    assert_null(patterns_of("(")); /* as a job of an earlier release may have it */
    assert_contains(buf_str(&said), "missing closing parenthesis, at <HERE> in (<HERE>");
    buf_done(&said);
    assert_owned_equal(match_bytewise("(loss)=", "loss=1\nloss=2\n"), "");
    assert_contains(buf_str(&said), "captured 'loss', which is no number");
    assert_ptr_equal(strchr(said.data, '\n'), said.data + said.len - 1);
    assert_owned_equal(
        match_bytewise("^(?:a+)+=(\\d)$", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa=12\na=3\n"),
        "gap 3");
    assert_contains(buf_str(&said), "takes too many steps");
    assert_owned_equal(match_bytewise("loss: (\\d+)", "loss: 0,25\n"), "gap");
    assert_contains(buf_str(&said), "the metric m skips values such as '0,25'");
    log_redirect(NULL, NULL);
}

TEST(a_flood_loses_old_lines_and_joins_no_halves)
{
    enum { CHUNK_BYTES = 65536 };
    SCOPED(freep) char *filler = xcalloc(CHUNK_BYTES, 1);
    memcpy(filler, "x=2\nx=3\n", sizeof("x=2\nx=3\n"));
    struct match_queue backlog = {0};
    size_t chunks = 0;
    while (match_queue_add(&backlog, false, filler, CHUNK_BYTES, 1)) {
        assert_true(++chunks <= MATCH_QUEUE_MAX_BYTES / CHUNK_BYTES);
    }
    assert_owned_equal(match_all("x=(\\d)", &backlog), "3");
}

static void add_value(const struct tfevents_scalar *scalar, void *text)
{
    buf_printf(text, "%s%.*s=%g", scalar->mode, (int)scalar->tag.len, scalar->tag.data,
               scalar->value);
}

static void wrap(struct buf *message, uint64_t number)
{
    struct buf outer = {0};
    bytes_add_varint(&outer, number << 3 | 2);
    bytes_add_varint(&outer, message->len);
    buf_add(&outer, message->data, message->len);
    buf_done(message);
    *message = outer;
}

#define BYTES(literal)                                                                             \
    {                                                                                              \
        (const uint8_t *)(literal), sizeof(literal) - 1                                            \
    }

/* Each is a TensorProto. */
static const struct {
    struct bytes tensor;
    const char *read;
} tensors[] = {
    {BYTES("\x08\x01\x22\x04\x00\x00\xc0\x3f"), "evalt=1.5"},
    {BYTES("\x08\x01\x2a\x04\x00\x00\xc0\x7f"), "evalt=nan"},
    {BYTES("\x08\x01\x2d\x00\x00\x20\x40"), "evalt=2.5"},
    {BYTES("\x08\x01"), "evalt=0"},
    {BYTES("\x08\x02\x12\x04\x12\x02\x08\x01\x22\x08\0\0\0\0\0\0\x08\xc0"), "evalt=-3"},
    {BYTES("\x08\x05\x22\x02\xfe\xff"), "evalt=-2"},
    {BYTES("\x08\x09\x52\x02\xac\x02"), "evalt=300"},
    {BYTES("\x08\x13\x22\x02\x00\xbe"), "evalt=-1.5"},
    {BYTES("\x08\x13\x22\x02\x00\x7c"), "evalt=inf"},
    {BYTES("\x08\x0e\x22\x02\xc0\x3f"), "evalt=1.5"},
    {BYTES("\x08\x01\x12\x04\x12\x02\x08\x02\x2d\x00\x00\x20\x40"), ""},
    {BYTES("\x08\x07\x42\x01z"), ""},
};

/* As smdebug writes it in its mode for evaluation. */
static struct buf event_with(struct bytes tensor)
{
    struct buf event = {0};
    buf_add(&event, tensor.data, tensor.len);
    wrap(&event, 8);
    buf_add_str(&event, "\n\1t\x4a\x0b\n\x09\n\4mode\x12\1\x32");
    wrap(&event, 1);
    wrap(&event, 5);
    return event;
}

/* From a copy of the exact size, so that the sanitizer sees a read beyond it. */
static char *scalars_of(const char *event, size_t len)
{
    SCOPED(freep) uint8_t *copy = xmalloc(len);
    memcpy(copy, event, len);
    struct buf text = {0};
    tfevents_scalars((struct bytes){copy, len}, add_value, &text);
    return buf_take(&text);
}

TEST(tensors_of_one_number_are_read_and_damage_is_harmless)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < ARRAY_LEN(tensors); i++) {
        SCOPED(buf_done) struct buf event = event_with(tensors[i].tensor);
        assert_owned_equal(scalars_of(event.data, event.len), tensors[i].read);
        for (size_t len = 1; len < event.len; len++) {
            assert_owned_equal(scalars_of(event.data, len), "");
        }
        for (int round = 0; round < 2000; round++) {
            SCOPED(buf_done) struct buf damaged = event_with(tensors[i].tensor);
            for (int faults = 0; faults <= round % 3; faults++) {
                damaged.data[random_next(&seed) % damaged.len] = (char)random_next(&seed);
            }
            free(scalars_of(damaged.data, damaged.len));
        }
    }
}

TEST(runs_have_one_name_in_all_jobs)
{
    static const char *const cases[][2] = {
        {"", ""},
        {"runs/Jan31_14-05-09_algo-1", ""},
        {"runs/Jan31_14-05-09_algo-1/Loss_test", "Loss_test"},
        {"lightning_logs/version_12", ""},
        {"logs/fit/20250131-140509/validation", "validation"},
        {"2025-01-31_14-05-09/fold-2/train", "fold-2/train"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_owned_equal(tensorboard_find_run_name(cases[i][0]), cases[i][1]);
    }
}

TEST(no_link_leads_over_a_fence)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    scratch_write(dir, "host/run/a.tfevents", "");
    scratch_write(dir, "job/own/run/a.tfevents", "");
    SCOPED(freep) char *fence = path_join(dir, "job");
    SCOPED(freep) char *link = path_join(fence, "link");
    assert_int_equal(symlink("../host", link), 0);
    static const char *const roots[] = {"own", "own/run", "link", "link/run"};
    for (size_t i = 0; i < ARRAY_LEN(roots); i++) {
        SCOPED(freep) char *root = path_join(fence, roots[i]);
        SCOPED(strv_done) struct strv unfenced = {0};
        SCOPED(strv_done) struct strv fenced = {0};
        tensorboard_find_find(NULL, root, &(struct strv){0}, &unfenced);
        tensorboard_find_find(fence, root, &(struct strv){0}, &fenced);
        assert_int_equal(unfenced.len, 1);
        assert_int_equal(fenced.len, i < 2);
    }
    SCOPED(freep) char *file = path_join(link, "run/a.tfevents");
    assert_int_equal(tensorboard_find_open(fence, file, O_NOFOLLOW), -1);
}

TEST(thinning_keeps_the_ends_the_spikes_and_a_nan)
{
    enum { COUNT = 500 };
    uint64_t seed = 1;
    for (size_t limit = DOWNSAMPLE_MIN_LIMIT; limit < COUNT + 10; limit += 7) {
        double values[COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            values[i] = (double)(random_next(&seed) % 100);
        }
        size_t at = random_next(&seed) % (COUNT - 2);
        memcpy(values + at, (double[]){-1e9, NAN, 1e9}, 3 * sizeof(double));
        size_t kept[COUNT];
        size_t count = downsample_choose(values, sizeof(double), COUNT, limit, kept);
        assert_true(count <= limit && kept[0] == 0 && kept[count - 1] == COUNT - 1);
        size_t found = 0;
        for (size_t i = 0; i < count; i++) {
            assert_true(i == 0 || kept[i] > kept[i - 1]);
            found += kept[i] >= at && kept[i] < at + 3;
        }
        assert_int_equal(found, 3);
    }
}

static struct plot_style plain_style(int columns, bool ascii)
{
    return (struct plot_style){
        .columns = columns, .ascii = ascii, .lines = {""}, .alarm = "", .dim = "", .plain = ""};
}

static void check_plot_fits(const struct points *points, int columns)
{
    const struct plot_style style = plain_style(columns, false);
    SCOPED(plot_done) struct plot plot = {0};
    VEC_EACH(point, points) {
        plot_survey(&plot, point);
    }
    VEC_EACH(point, points) {
        plot_draw(&plot, &style, point);
    }
    SCOPED(buf_done) struct buf chart = {0};
    SCOPED(strv_done) struct strv lines = {0};
    plot_add_chart(&plot, &chart);
    plot_add_spark(&plot, &chart);
    strv_split(&lines, buf_str(&chart), "\n");
    assert_true(lines.len > 3);
    VEC_EACH(line, &lines) {
        assert_true(utf8_count(*line) <= (size_t)columns);
    }
}

TEST(a_plot_of_any_values_fits_its_width)
{
    static const double values[] = {0, 1, 1 + 1e-12, -5, 1e-320, 1e6, DBL_MAX, -DBL_MAX, NAN};
    static const int64_t places[] = {0, 1, 7, 90000, 604800000, -1, INT64_MAX, INT64_MIN};
    uint64_t seed = 1;
    for (int round = 0; round < 600; round++) {
        SCOPED(points_done) struct points points = {0};
        for (int i = 0; i <= round % 4; i++) {
            points_add(&points, (struct metric_point){
                                    .attempt = 1 + i / 2,
                                    .wall_ms = places[random_next(&seed) % ARRAY_LEN(places)],
                                    .step = places[random_next(&seed) % ARRAY_LEN(places)],
                                    .value = values[random_next(&seed) % ARRAY_LEN(values)],
                                });
        }
        check_plot_fits(&points,
                        PLOT_MAX_COLUMNS - round % (PLOT_MAX_COLUMNS - PLOT_MIN_COLUMNS + 1));
    }
}

TEST(a_burst_is_plotted_point_by_point)
{
    const struct plot_style style = plain_style(PLOT_MAX_COLUMNS, true);
    const struct metric_point points[] = {{.step = METRIC_NO_STEP, .value = 2},
                                          {.step = METRIC_NO_STEP, .value = 1},
                                          {.step = METRIC_NO_STEP, .value = NAN}};
    SCOPED(plot_done) struct plot plot = {0};
    for (size_t i = 0; i < ARRAY_LEN(points); i++) {
        plot_survey(&plot, &points[i]);
    }
    for (size_t i = 0; i < ARRAY_LEN(points); i++) {
        plot_draw(&plot, &style, &points[i]);
    }
    SCOPED(buf_done) struct buf chart = {0};
    plot_add_chart(&plot, &chart);
    assert_contains(buf_str(&chart), "2 |**");
    assert_contains(buf_str(&chart), "1 NaN or infinite from point 3\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(regexes_find_numbers),
        cmocka_unit_test(the_losses_of_frameworks_need_no_regex),
        cmocka_unit_test(a_regex_that_does_not_work_is_named_once),
        cmocka_unit_test(a_flood_loses_old_lines_and_joins_no_halves),
        cmocka_unit_test(tensors_of_one_number_are_read_and_damage_is_harmless),
        cmocka_unit_test(runs_have_one_name_in_all_jobs),
        cmocka_unit_test(no_link_leads_over_a_fence),
        cmocka_unit_test(thinning_keeps_the_ends_the_spikes_and_a_nan),
        cmocka_unit_test(a_plot_of_any_values_fits_its_width),
        cmocka_unit_test(a_burst_is_plotted_point_by_point),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
