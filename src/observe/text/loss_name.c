#include "observe/text/loss_name.h"

#include <ctype.h>
#include <string.h>

#include "base/buf.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/strv.h"
#include "base/vec.h"

static const char losses[] = " nll mse rmse mae xent entropy ppl perplexity cost ";
/* The scale of mixed precision, the weight of a term, a running minimum and the like. */
static const char about_a_loss[] = " scale scaler scaling weight coef best min std ";
static const char of_training[] = " train training trn ";
static const char of_validation[] = " val valid validation eval evaluation test dev ";
static const char of_rhythm[] = " epoch step batch iter iterations vs avg mean ";

static bool is_among(const char *word, const char *list)
{
    SCOPED(freep) char *spaced = xasprintf(" %s ", word);
    return strstr(list, spaced);
}

/* In lower case: "runs/2/ValLoss" gives runs, 2, val and loss. */
static void split_words(const char *name, struct strv *words)
{
    SCOPED(buf_done) struct buf text = {0};
    int previous = 0;
    for (const unsigned char *c = (const unsigned char *)name; *c; previous = *c++) {
        if (isupper(*c) && islower(previous)) {
            buf_add_char(&text, ' ');
        }
        buf_add_char(&text, (char)(isalnum(*c) || !isascii(*c) ? tolower(*c) : ' '));
    }
    strv_split(words, buf_str(&text), " ");
}

static bool says_loss(const struct strv *words)
{
    bool found = false;
    VEC_EACH(word, words) {
        if (is_among(*word, about_a_loss)) {
            return false;
        }
        bool plain_entropy = str_eq(*word, "entropy") && !strv_has(words, "cross");
        found |= str_starts(*word, "loss") || str_ends(*word, "loss") ||
                 str_ends(*word, "crossentropy") || (is_among(*word, losses) && !plain_entropy);
    }
    return found;
}

/* A run's folder may be called anything, such as weight-decay-test, so the words nearest the end
 * decide: the last two parts say whether it is a loss, and the last side named is its side. */
void loss_name_init(struct loss_name *meaning, const char *name)
{
    const char *last = strrchr(name, '/');
    const char *before = last ? memrchr(name, '/', (size_t)(last - name)) : NULL;
    SCOPED(strv_done) struct strv leaf = {0};
    SCOPED(strv_done) struct strv tail = {0};
    SCOPED(strv_done) struct strv words = {0};
    split_words(last ?: name, &leaf);
    split_words(before ?: name, &tail);
    split_words(name, &words);
    *meaning = (struct loss_name){.is_loss = says_loss(&leaf) || says_loss(&tail)};
    struct buf stem = {0};
    VEC_EACH(word, &words) {
        if (is_among(*word, of_training) || is_among(*word, of_validation)) {
            meaning->is_validation = is_among(*word, of_validation);
        } else if (!is_among(*word, of_rhythm)) {
            buf_add_str(&stem, *word);
        }
    }
    meaning->stem = buf_take(&stem);
}

void loss_name_done(struct loss_name *meaning)
{
    free(meaning->stem);
}
