#include "search/cholesky.h"

#include <math.h>
#include <string.h>

#include "base/mem.h"

struct cholesky cholesky_new(size_t capacity)
{
    return (struct cholesky){0, capacity, xcalloc(capacity * capacity, sizeof(double))};
}

void cholesky_done(struct cholesky *factor)
{
    free(factor->rows);
}

static double *row_of(const struct cholesky *factor, size_t index)
{
    return factor->rows + index * factor->capacity;
}

/* Several sums keep the processor busy, and the compiler may not reorder one. */
double cholesky_dot(const double *a, const double *b, size_t len)
{
    typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));
    pair sums[4] = {0};
    size_t i = 0;
    for (; i + 8 <= len; i += 8) {
        const pair *x = (const pair *)(a + i);
        const pair *y = (const pair *)(b + i);
        sums[0] += x[0] * y[0];
        sums[1] += x[1] * y[1];
        sums[2] += x[2] * y[2];
        sums[3] += x[3] * y[3];
    }
    pair both = sums[0] + sums[1] + sums[2] + sums[3];
    double sum = both[0] + both[1];
    for (; i < len; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

void cholesky_forward(const struct cholesky *factor, double *vector)
{
    for (size_t i = 0; i < factor->len; i++) {
        const double *row = row_of(factor, i);
        vector[i] = (vector[i] - cholesky_dot(row, vector, i)) / row[i];
    }
}

/* The upper triangle holds the transpose, so that this reads rows too. */
void cholesky_back(const struct cholesky *factor, double *vector)
{
    for (size_t i = factor->len; i-- > 0;) {
        const double *row = row_of(factor, i);
        size_t rest = factor->len - i - 1;
        vector[i] = (vector[i] - cholesky_dot(row + i + 1, vector + i + 1, rest)) / row[i];
    }
}

void cholesky_add(struct cholesky *factor, const double *row, double least)
{
    size_t last = factor->len;
    double *added = row_of(factor, last);
    memcpy(added, row, last * sizeof(double));
    cholesky_forward(factor, added);
    added[last] = sqrt(fmax(row[last] - cholesky_dot(added, added, last), least));
    for (size_t i = 0; i < last; i++) {
        row_of(factor, i)[last] = added[i];
    }
    factor->len++;
}

void cholesky_invert(const struct cholesky *factor, double *out)
{
    size_t len = factor->len;
    SCOPED(freep) double *columns = xcalloc(len * len, sizeof(double)); /* of L's inverse */
    for (size_t j = 0; j < len; j++) {
        double *column = columns + j * len;
        for (size_t i = j; i < len; i++) {
            const double *row = row_of(factor, i);
            column[i] = ((i == j) - cholesky_dot(row + j, column + j, i - j)) / row[i];
        }
        for (size_t k = 0; k <= j; k++) {
            out[j * factor->capacity + k] =
                cholesky_dot(column + j, columns + k * len + j, len - j);
        }
    }
}

double cholesky_log_determinant(const struct cholesky *factor)
{
    double sum = 0;
    for (size_t i = 0; i < factor->len; i++) {
        sum += 2 * log(row_of(factor, i)[i]);
    }
    return sum;
}
