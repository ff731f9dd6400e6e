/* cholesky: solves with a symmetric, positive definite matrix that grows a row at a time. Pure. */
#pragma once

#include <stddef.h>

/* The lower triangle L, where L times its transpose is the matrix. */
struct cholesky {
    size_t len;
    size_t capacity;
    double *rows;
};

struct cholesky cholesky_new(size_t capacity);
void cholesky_done(struct cholesky *factor);

double cholesky_dot(const double *a, const double *b, size_t len);

/* `row` has the new row of the matrix, up to the diagonal. Where rounding would leave a pivot whose
 * square is below `least`, that entry of the diagonal is raised. */
void cholesky_add(struct cholesky *factor, const double *row, double least);

/* Each replaces `vector`: by its product with the inverse of L, or of L's transpose. */
void cholesky_forward(const struct cholesky *factor, double *vector);
void cholesky_back(const struct cholesky *factor, double *vector);

/* Fills the lower triangle of `out`, whose rows have the factor's capacity. */
void cholesky_invert(const struct cholesky *factor, double *out);

double cholesky_log_determinant(const struct cholesky *factor);
