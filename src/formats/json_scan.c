#include "formats/json_scan.h"

#include <string.h>

enum { MAX_DEPTH = 1000 };

static bool take_one_of(struct cursor *file, const char *bytes)
{
    int c = cursor_peek(file);
    bool found = c > 0 && strchr(bytes, c);
    file->at += found;
    return found;
}

static bool take_byte(struct cursor *file, char byte)
{
    bool found = cursor_peek(file) == byte;
    file->at += found;
    return found;
}

static bool take_word(struct cursor *file, const char *word)
{
    while (*word && take_byte(file, *word)) {
        word++;
    }
    return !*word;
}

static bool take_digits(struct cursor *file)
{
    int64_t start = file->at;
    for (int c; (c = cursor_peek(file)) >= '0' && c <= '9';) {
        file->at++;
    }
    return file->at > start;
}

static bool take_number(struct cursor *file)
{
    take_byte(file, '-');
    if (cursor_peek(file) == 'I') {
        return take_word(file, "Infinity");
    }
    if (!(take_byte(file, '0') || take_digits(file)) ||
        (take_byte(file, '.') && !take_digits(file))) {
        return false;
    }
    if (!take_byte(file, 'e') && !take_byte(file, 'E')) {
        return true;
    }
    take_one_of(file, "+-");
    return take_digits(file);
}

static bool take_string(struct cursor *file)
{
    if (!take_byte(file, '"')) {
        return false;
    }
    for (int c; (c = cursor_peek(file)) >= ' ';) {
        file->at++;
        if (c == '"') {
            return true;
        }
        if (c == '\\' && !take_one_of(file, "\"\\/bfnrtu")) {
            break;
        }
    }
    return false;
}

static bool take_value(struct cursor *file, int depth);

bool json_scan_key(struct cursor *file)
{
    cursor_skip_space(file);
    if (!take_string(file)) {
        return false;
    }
    cursor_skip_space(file);
    return take_byte(file, ':');
}

static bool take_items(struct cursor *file, char close, int depth)
{
    if (depth > MAX_DEPTH) {
        return false;
    }
    file->at++;
    cursor_skip_space(file);
    if (take_byte(file, close)) {
        return true;
    }
    do {
        if ((close == '}' && !json_scan_key(file)) || !take_value(file, depth)) {
            return false;
        }
        cursor_skip_space(file);
    } while (take_byte(file, ','));
    return take_byte(file, close);
}

static bool take_value(struct cursor *file, int depth)
{
    cursor_skip_space(file);
    switch (cursor_peek(file)) {
    case '{':
        return take_items(file, '}', depth + 1);
    case '[':
        return take_items(file, ']', depth + 1);
    case '"':
        return take_string(file);
    case 't':
        return take_word(file, "true");
    case 'f':
        return take_word(file, "false");
    case 'n':
        return take_word(file, "null");
    case 'N':
        return take_word(file, "NaN");
    default:
        return take_number(file);
    }
}

bool json_scan_value(struct cursor *file)
{
    return take_value(file, 0);
}
