/* checkpoint_formats: declares the formats that checkpoint.c keeps in files of their own. Each
 * function is given a cursor at the start of the file, and answers UNKNOWN for another format. */
#pragma once

#include "formats/checkpoint.h"
#include "formats/cursor.h"

enum checkpoint_verdict checkpoint_check_json(struct cursor *file);
enum checkpoint_verdict checkpoint_check_pickle(struct cursor *file);
