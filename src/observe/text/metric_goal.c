#include "observe/text/metric_goal.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/buf.h"
#include "base/mem.h"
#include "base/path.h"
#include "observe/text/loss_name.h"

/* The first row that has one of the name's words decides, so top1_error is an error, and
 * brier_score is no score. */
static const struct {
    enum metric_goal goal;
    const char *words;
} meanings[] = {
    {METRIC_GOAL_UNKNOWN, "scale scaler weight coef std lr"},
    {METRIC_GOAL_HIGHEST, "throughput speed fps flops tflops mfu"},
    {METRIC_GOAL_LOWEST, "error err merror wer cer eer fpr fnr fid lpips bpc bpb mape smape msle "
                         "rmsle brier ece kl kld divergence distance regret latency runtime time "
                         "duration"},
    {METRIC_GOAL_HIGHEST, "accuracy acc top precision recall f1 fbeta r2 auc auroc aucpr auprc ap "
                          "map iou miou jaccard dice bleu sacrebleu rouge rougel rougelsum meteor "
                          "chrf psnr ssim ndcg mrr mcc kappa sensitivity specificity correlation "
                          "pearson pearsonr spearman spearmanr match em pass success win reward "
                          "rewards rew return returns likelihood elbo score"},
};

/* Puts a space around each of the name's words, in lower case. A word is added whole, as mIoU
 * needs, and then in the pieces that capitals and digits begin, as ValAcc and top5 need. */
static void add_words(struct buf *out, const char *name, bool at_capitals, bool at_digits)
{
    int previous = 0;
    buf_add_char(out, ' ');
    for (const unsigned char *c = (const unsigned char *)name; *c; previous = *c++) {
        if ((at_capitals && isupper(*c) && islower(previous)) ||
            (at_digits && isdigit(*c) && isalpha(previous))) {
            buf_add_char(out, ' ');
        }
        buf_add_char(out, (char)(isalnum(*c) || !isascii(*c) ? tolower(*c) : ' '));
    }
    buf_add_char(out, ' ');
}

static bool has_any(const struct buf *words, const char *list)
{
    for (const char *at = list; *at; at += strspn(at, " ")) {
        size_t len = strcspn(at, " ");
        SCOPED(freep) char *spaced = xasprintf(" %.*s ", (int)len, at);
        if (strstr(words->data, spaced)) {
            return true;
        }
        at += len;
    }
    return false;
}

/* Returns whether the text says anything, which may be that it has no better side. */
static bool find_goal(const char *text, enum metric_goal *ret_goal)
{
    SCOPED(buf_done) struct buf words = {0};
    add_words(&words, text, false, false);
    add_words(&words, text, true, false);
    add_words(&words, text, false, true);
    SCOPED(loss_name_done) struct loss_name meaning;
    loss_name_init(&meaning, text);
    size_t row = 0;
    while (row < ARRAY_LEN(meanings) && !has_any(&words, meanings[row].words)) {
        row++;
    }
    enum metric_goal goal;
    if (meaning.is_loss || (row > 0 && has_any(&words, "loss"))) {
        goal = METRIC_GOAL_LOWEST;
    } else if (row < ARRAY_LEN(meanings)) {
        goal = meanings[row].goal;
    } else if (strstr(words.data, " per sec") || strstr(words.data, " per s ")) {
        goal = METRIC_GOAL_HIGHEST;
    } else {
        return false;
    }
    /* scikit-learn's scorers are negated errors, such as neg_log_loss. */
    if (goal != METRIC_GOAL_UNKNOWN && has_any(&words, "neg negative")) {
        goal = goal == METRIC_GOAL_LOWEST ? METRIC_GOAL_HIGHEST : METRIC_GOAL_LOWEST;
    }
    *ret_goal = goal;
    return true;
}

/* A run's folder may be called anything, so only the last two parts count, the last one first. */
enum metric_goal metric_goal_of(const char *name)
{
    SCOPED(freep) char *parent = path_dir(name);
    enum metric_goal goal = METRIC_GOAL_UNKNOWN;
    if (!find_goal(path_base(name), &goal)) {
        find_goal(path_base(parent), &goal);
    }
    return goal;
}

int metric_goal_compare(enum metric_goal goal, double a, double b)
{
    if (!isfinite(a) || !isfinite(b)) {
        return !isfinite(a) - !isfinite(b);
    }
    int order = (a > b) - (a < b);
    return goal == METRIC_GOAL_HIGHEST ? -order : order;
}
