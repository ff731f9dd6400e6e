/* python_object: recognises a CPython in another process's memory, and reads its basic objects. An
 * object is its address there. Any address is safe to pass, and 0 stands for none. Pure. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "observe/stack/remote_memory.h"

/* The rows of python_offsets.inc. All but the first two and PY_STRING_KIND_BIT count bytes. */
enum python_field {
    PY_MINOR,
    PY_FREE_THREADED,
    PY_INTERPRETERS,
    PY_INTERPRETER_NEXT,
    PY_THREADS,
    PY_MODULES,
    PY_THREAD_NEXT,
    PY_THREAD_IDENT, /* its pthread_t */
    PY_THREAD_ID,    /* the kernel's; from 3.11 */
    PY_THREAD_FRAME, /* in 3.11 and 3.12, a _PyCFrame that leads to the frame */
    PY_CFRAME_FRAME,
    PY_FRAME_CALLER,
    PY_FRAME_CODE,
    PY_FRAME_POSITION,
    PY_FRAME_LOCALS,
    PY_FRAME_OWNER,
    PY_FRAME_COPY, /* which of the code's copies it runs, where each thread has its own */
    PY_CODE_FLAGS,
    PY_CODE_FILE,
    PY_CODE_NAME,
    PY_CODE_FIRST_LINE,
    PY_CODE_LINES,
    PY_CODE_ARGUMENTS,
    PY_CODE_LOCALS,
    PY_CODE_CELLS,
    PY_CODE_BYTECODE,
    PY_CODE_COPIES,
    PY_HEADER, /* the size of what all objects begin with */
    PY_TUPLE_ITEMS,
    PY_STRING_KIND_BIT,
    PY_STRING_ASCII, /* where the text starts */
    PY_STRING_WIDE,
    PY_TYPE_FLAGS,
    PY_TYPE_DICT_OFFSET,
    PY_TYPE_KEYS,
    PY_FIELD_COUNT
};

struct python {
    struct remote_memory *memory;
    uint64_t runtime;
    int minor;
    uint64_t at[PY_FIELD_COUNT];
};

/* `start` is where a program or library is mapped. Fails with ERROR_NOT_FOUND if that file is no
 * CPython, and with ERROR_INVALID if it is a version that we do not know. */
bool python_object_open(struct remote_memory *memory, uint64_t start, struct python *ret_python,
                        struct error *err);

/* Reads a member of 8 or of 4 bytes. */
uint64_t python_object_get(const struct python *python, uint64_t object, enum python_field field);
int32_t python_object_get_int(const struct python *python, uint64_t object,
                              enum python_field field);

/* Whether the object's own type has this name. */
bool python_object_is(const struct python *python, uint64_t object, const char *type);

/* The first word after the header: the length of a tuple or a string, a cell's content, or a
 * module's dictionary. */
uint64_t python_object_first(const struct python *python, uint64_t object);

uint64_t python_object_tuple_item(const struct python *python, uint64_t tuple, uint64_t index);

/* Returns a string's first 1,024 characters in UTF-8, or NULL. */
char *python_object_text(const struct python *python, uint64_t string);

/* Whether a string equals the ASCII `text`. */
bool python_object_equals(const struct python *python, uint64_t string, const char *text);

/* Replaces the content of `out` with that of a bytes object, up to `limit`. */
bool python_object_bytes(const struct python *python, uint64_t bytes, size_t limit,
                         struct buf *out);

/* Fails unless the object is an int that is not negative and fits. */
bool python_object_number(const struct python *python, uint64_t object, uint64_t *ret_value);

/* These return a dictionary's value for a key, or 0. */
uint64_t python_object_by_name(const struct python *python, uint64_t dict, const char *key);
uint64_t python_object_by_number(const struct python *python, uint64_t dict, uint64_t key);

/* Returns an attribute that is stored in the instance itself, or 0. */
uint64_t python_object_attribute(const struct python *python, uint64_t object, const char *name);
