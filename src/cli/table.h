/* table: lines up text in columns on stdout. */
#pragma once

#include "base/vec.h"
#include "cli/terminal.h"

enum { TABLE_GAP = 2 };

struct table_cell {
    char *text;
    enum colour colour;
};

struct table_column {
    VEC(struct table_cell) cells; /* the heading first */
    int width;
    bool to_right;
};

/* All zeros is an empty one. It is filled a column at a time, and all must be equally long. */
struct table {
    VEC(struct table_column) columns;
};

void table_done(struct table *table);

void table_add_column(struct table *table, const char *heading, bool to_right);

/* Adds a cell to the last column. Control characters are made visible. */
void table_add(struct table *table, enum colour colour, const char *text);

/* Takes the last column out again if it makes the table wider than `room`. Returns whether it
 * stays. */
bool table_keep_if_fits(struct table *table, int room);

void table_print(const struct table *table);
