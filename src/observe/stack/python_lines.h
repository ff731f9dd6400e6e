/* python_lines: turns a place in CPython's bytecode into a line of source. Pure. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* `table` is the code object's line table in the format of Python 3.`minor`, and `offset` counts
 * bytes of bytecode. An instruction that belongs to no line gets the line of the last one before it
 * that has one. Returns -1 if the table ends before `offset`. */
int64_t python_lines_find(int minor, const uint8_t *table, size_t len, int64_t first_line,
                          int64_t offset);
