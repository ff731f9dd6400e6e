#include "cli/table.h"

#include "base/utf8.h"

static void column_done(struct table_column *column)
{
    VEC_EACH(cell, &column->cells) {
        free(cell->text);
    }
    free(column->cells.items);
}

void table_done(struct table *table)
{
    VEC_EACH(column, &table->columns) {
        column_done(column);
    }
    free(table->columns.items);
}

void table_add_column(struct table *table, const char *heading, bool to_right)
{
    VEC_PUSH(&table->columns, (struct table_column){.to_right = to_right});
    table_add(table, COLOUR_NONE, heading);
}

void table_add(struct table *table, enum colour colour, const char *text)
{
    struct table_column *column = &table->columns.items[table->columns.len - 1];
    const struct table_cell cell = {utf8_printable(text), colour};
    column->width = MAX(column->width, (int)utf8_count(cell.text));
    VEC_PUSH(&column->cells, cell);
}

bool table_keep_if_fits(struct table *table, int room)
{
    int width = -TABLE_GAP;
    for (size_t i = 0; i < table->columns.len; i++) {
        width += TABLE_GAP + table->columns.items[i].width;
    }
    if (width > room) {
        column_done(&table->columns.items[--table->columns.len]);
    }
    return width <= room;
}

/* Padding is held back until text follows it, so that no line ends in spaces. */
static void print_row(const struct table *table, size_t row, const char *plain)
{
    int owed = 0;
    VEC_EACH(column, &table->columns) {
        const struct table_cell *cell = &column->cells.items[row];
        int padding = column->width - (int)utf8_count(cell->text);
        owed += column->to_right ? padding : 0;
        if (*cell->text) {
            bool coloured = *plain && cell->colour != COLOUR_NONE;
            printf("%*s%s%s%s", TAKE_AND_SET(owed, 0), "",
                   coloured ? terminal_colour(stdout, cell->colour) : "", cell->text,
                   coloured ? plain : "");
        }
        owed += (column->to_right ? 0 : padding) + TABLE_GAP;
    }
    putchar('\n');
}

void table_print(const struct table *table)
{
    const char *plain = terminal_colour(stdout, COLOUR_NONE);
    for (size_t row = 0; row < table->columns.items->cells.len; row++) {
        print_row(table, row, plain);
    }
    fflush(stdout);
}
