#include "observe/stack/python_object.h"

#include <string.h>

#include "base/utf8.h"
#include "observe/stack/elf_symbols.h"

#include "observe/stack/python_offsets.inc"

#define WORD UINT64_C(8)

enum { TEXT_MAX = 1024, ENTRIES_MAX = 8192, DIGIT_BITS = 30, DIGITS_MAX = 3 };
enum { LEVEL_CANDIDATE = 0xc, TABLE_FREE_THREADED = 16 };
enum { TYPE_INLINE_VALUES = 1 << 2, TYPE_MANAGED_DICT = 1 << 4 };

/* Returns sys.hexversion. Up to 3.10 no symbol holds it, and the program may have any name, so the
 * newest function that it has must tell. All that is older than 3.8 comes out as 3.7. */
static uint32_t find_version(const struct elf_symbols *elf)
{
    uint64_t version = elf_symbols_find(elf, "Py_Version");
    if (version) {
        return remote_memory_u32(elf->memory, version);
    }
    return elf_symbols_find(elf, "PyGC_Enable")       ? 0x030a00f0
           : elf_symbols_find(elf, "PyFrame_GetCode") ? 0x030900f0
           : elf_symbols_find(elf, "PyConfig_Clear")  ? 0x030800f0
                                                      : 0x030700f0;
}

static bool load_offsets(struct python *python)
{
    struct remote_memory *memory = python->memory;
    bool free_threaded =
        python->minor >= 13 && remote_memory_u64(memory, python->runtime + TABLE_FREE_THREADED);
    for (size_t column = 0; column < ARRAY_LEN(python_offsets[0]); column++) {
        if (python_offsets[PY_MINOR][column] != python->minor ||
            python_offsets[PY_FREE_THREADED][column] != free_threaded) {
            continue;
        }
        for (size_t field = 0; field < PY_FIELD_COUNT; field++) {
            int64_t offset = python_offsets[field][column];
            python->at[field] =
                offset >= 0 ? (uint64_t)offset
                            : remote_memory_u64(memory, python->runtime + (uint64_t)-offset);
        }
        return true;
    }
    return false;
}

bool python_object_open(struct remote_memory *memory, uint64_t start, struct python *ret_python,
                        struct error *err)
{
    struct elf_symbols elf;
    if (!elf_symbols_open(memory, start, &elf) || !elf_symbols_find(&elf, "Py_Initialize")) {
        return error_set(err, ERROR_NOT_FOUND, "no CPython was found in the process");
    }
    uint32_t version = find_version(&elf);
    struct python python = {.memory = memory,
                            .runtime = elf_symbols_find(&elf, "_PyRuntime"),
                            .minor = (uint8_t)(version >> 16)};
    /* The layout is settled only with the first release candidate. */
    bool preview = (version >> 4 & 0xf) < LEVEL_CANDIDATE;
    if (python.minor < 8) {
        return error_set(err, ERROR_INVALID, "Spotter reads no frames of a Python before 3.8");
    }
    if (version >> 24 != 3 || preview || !python.runtime || !load_offsets(&python)) {
        return error_set(err, ERROR_INVALID,
                         "this Spotter cannot read the frames of %sPython %u.%d",
                         preview ? "a preview of " : "", version >> 24, python.minor);
    }
    *ret_python = python;
    return true;
}

static uint64_t word_at(const struct python *python, uint64_t address)
{
    return remote_memory_u64(python->memory, address);
}

uint64_t python_object_get(const struct python *python, uint64_t object, enum python_field field)
{
    return word_at(python, object + python->at[field]);
}

int32_t python_object_get_int(const struct python *python, uint64_t object, enum python_field field)
{
    return (int32_t)remote_memory_u32(python->memory, object + python->at[field]);
}

/* Counts words from the end of the header, which is longer in a free-threaded build. */
static uint64_t member(const struct python *python, uint64_t object, uint64_t index)
{
    return object + python->at[PY_HEADER] + index * WORD;
}

static uint64_t type_of(const struct python *python, uint64_t object)
{
    return word_at(python, member(python, object, 0) - WORD);
}

bool python_object_is(const struct python *python, uint64_t object, const char *type)
{
    uint64_t name = word_at(python, member(python, type_of(python, object), 1));
    return remote_memory_has_text(python->memory, name, type);
}

uint64_t python_object_first(const struct python *python, uint64_t object)
{
    return python_object_get(python, object, PY_HEADER);
}

uint64_t python_object_tuple_item(const struct python *python, uint64_t tuple, uint64_t index)
{
    return python_object_get(python, tuple + index * WORD, PY_TUPLE_ITEMS);
}

/* Returns where a string's characters are, and their width in bytes. */
static uint64_t find_characters(const struct python *python, uint64_t string, size_t *ret_width)
{
    enum { KIND = 7, COMPACT = 8, ASCII = 16 };
    uint32_t state = remote_memory_u32(python->memory, member(python, string, 2)) >>
                     python->at[PY_STRING_KIND_BIT];
    *ret_width = state & KIND;
    if (!(state & COMPACT)) {
        return python_object_get(python, string, PY_STRING_WIDE);
    }
    return string + python->at[state & ASCII ? PY_STRING_ASCII : PY_STRING_WIDE];
}

char *python_object_text(const struct python *python, uint64_t string)
{
    uint8_t raw[TEXT_MAX * sizeof(uint32_t)];
    size_t width;
    uint64_t characters = find_characters(python, string, &width);
    uint64_t len = python_object_first(python, string);
    len = MIN(len, TEXT_MAX);
    if ((width != 1 && width != 2 && width != 4) ||
        !remote_memory_read(python->memory, characters, raw, len * width)) {
        return NULL;
    }
    SCOPED(buf_done) struct buf text = {0};
    for (size_t i = 0; i < len; i++) {
        uint32_t code = 0;
        memcpy(&code, raw + i * width, width);
        bool valid = code > 0 && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
        utf8_encode(&text, valid ? code : 0xfffd);
    }
    return buf_take(&text);
}

bool python_object_equals(const struct python *python, uint64_t string, const char *text)
{
    size_t width;
    return python_object_first(python, string) == strlen(text) &&
           remote_memory_has_text(python->memory, find_characters(python, string, &width), text);
}

bool python_object_bytes(const struct python *python, uint64_t bytes, size_t limit, struct buf *out)
{
    uint64_t len = python_object_first(python, bytes);
    len = MIN(len, limit);
    buf_consume(out, out->len);
    bool ok =
        remote_memory_read(python->memory, member(python, bytes, 2), buf_reserve(out, len), len);
    buf_set_len(out, ok ? len : 0);
    return ok;
}

/* From 3.12 the count of digits stands above three bits, of which the value 2 means negative. */
bool python_object_number(const struct python *python, uint64_t object, uint64_t *ret_value)
{
    uint64_t size = python_object_first(python, object);
    uint64_t count = python->minor >= 12 ? size >> 3 : size;
    uint32_t digits[DIGITS_MAX] = {0};
    if (!python_object_is(python, object, "int") || count > DIGITS_MAX ||
        (python->minor >= 12 && (size & 2)) ||
        !remote_memory_read(python->memory, member(python, object, 1), digits,
                            count * sizeof(*digits)) ||
        digits[2] >> (64 - 2 * DIGIT_BITS)) {
        return false;
    }
    *ret_value =
        digits[0] | (uint64_t)digits[1] << DIGIT_BITS | (uint64_t)digits[2] << 2 * DIGIT_BITS;
    return true;
}

/* A dictionary's entries, in the order of their insertion. */
struct entries {
    uint64_t count;
    uint64_t keys;
    uint64_t key_step;
    uint64_t values;
    uint64_t value_step;
};

/* The entries follow the hash index. Each is a key and a value, after a hash unless all keys are
 * strings. Instances of a class share their keys, and then each has `values` of its own. */
static struct entries find_entries(const struct python *python, uint64_t keys, uint64_t values)
{
    struct entries entries = {.key_step = 3 * WORD};
    if (python->minor <= 10) {
        uint64_t slots = word_at(python, keys + WORD);
        entries.count = word_at(python, keys + 4 * WORD);
        entries.keys = keys + 6 * WORD + slots * (slots <= 0xff ? 1 : slots <= 0xffff ? 2 : 4);
    } else {
        uint64_t index_bytes = UINT64_C(1) << remote_memory_u8(python->memory, keys + 9) % 64;
        bool hashed = remote_memory_u8(python->memory, keys + 10) == 0;
        entries.count = word_at(python, keys + 3 * WORD);
        entries.keys = keys + 4 * WORD + index_bytes + (hashed ? WORD : 0);
        entries.key_step -= hashed ? 0 : WORD;
    }
    entries.count = MIN(entries.count, ENTRIES_MAX);
    entries.values = values ? values + (python->minor >= 13 ? WORD : 0) : entries.keys + WORD;
    entries.value_step = values ? WORD : entries.key_step;
    return entries;
}

static struct entries entries_of(const struct python *python, uint64_t dict)
{
    return find_entries(python, word_at(python, member(python, dict, 2)),
                        word_at(python, member(python, dict, 3)));
}

/* Looks for `name`, or for `number` if that is NULL. */
static uint64_t look_up(const struct python *python, struct entries entries, const char *name,
                        uint64_t number)
{
    for (uint64_t i = 0; i < entries.count; i++) {
        uint64_t key;
        uint64_t found;
        if (!remote_memory_read(python->memory, entries.keys + i * entries.key_step, &key, WORD)) {
            break;
        }
        if (name ? python_object_equals(python, key, name)
                 : python_object_number(python, key, &found) && found == number) {
            return word_at(python, entries.values + i * entries.value_step);
        }
    }
    return 0;
}

uint64_t python_object_by_name(const struct python *python, uint64_t dict, const char *key)
{
    return look_up(python, entries_of(python, dict), key, 0);
}

uint64_t python_object_by_number(const struct python *python, uint64_t dict, uint64_t key)
{
    return look_up(python, entries_of(python, dict), NULL, key);
}

/* From 3.11 an instance has no dictionary until somebody asks for one, but only its values. The
 * pointers to both lie before the object. */
uint64_t python_object_attribute(const struct python *python, uint64_t object, const char *name)
{
    uint64_t type = type_of(python, object);
    uint64_t flags = python_object_get(python, type, PY_TYPE_FLAGS);
    uint64_t dict = 0;
    uint64_t values = 0;
    if (python->minor <= 10 || !(flags & TYPE_MANAGED_DICT)) {
        dict = word_at(python, object + python_object_get(python, type, PY_TYPE_DICT_OFFSET));
    } else {
        dict = word_at(python, object - (python->at[PY_FREE_THREADED] ? 1 : 3) * WORD);
    }
    if (python->minor == 11 && !dict) {
        values = word_at(python, object - 4 * WORD);
    } else if (python->minor == 12 && (dict & 1)) {
        values = dict + 1;
    } else if (python->minor >= 13 && !dict && (flags & TYPE_INLINE_VALUES)) {
        values = object + word_at(python, member(python, type, 2));
    }
    if (!values) {
        return python_object_by_name(python, dict, name);
    }
    uint64_t keys = python_object_get(python, type, PY_TYPE_KEYS);
    return look_up(python, find_entries(python, keys, values), name, 0);
}
