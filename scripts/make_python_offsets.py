"""Print src/observe/stack/python_offsets.inc from the headers of the given installations.

    python3 scripts/make_python_offsets.py PREFIX... > src/observe/stack/python_offsets.inc

Each PREFIX holds one CPython, as `micromamba create -p PREFIX python=3.15` leaves it. Give one for
each column that the table is to have. Needs gcc.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

NEWEST = 99
FRAME = "_PyInterpreterFrame"


def at(struct: str, member: str) -> str:
    return f"offsetof({struct}, {member})"


def told(member: str) -> str:
    return "-" + at("_Py_DebugOffsets", member)


def code(member: str, published: str) -> dict[int, str]:
    return {12: at("PyCodeObject", member), NEWEST: told("code_object." + published)}


def frame(old: str, new: str, published: str) -> dict[int, str]:
    return {
        10: at("PyFrameObject", old),
        12: at(FRAME, new),
        NEWEST: told("interpreter_frame." + published),
    }


def interpreter(member: str, published: str) -> dict[int, str]:
    return {12: at("PyInterpreterState", member), NEWEST: told("interpreter_state." + published)}


def thread(member: str) -> dict[int, str]:
    return {12: at("PyThreadState", member), NEWEST: told("thread_state." + member)}


# For each field, its C expression by the last minor version to which that applies.
FIELDS = {
    "INTERPRETERS": {
        12: at("_PyRuntimeState", "interpreters.head"),
        NEWEST: told("runtime_state.interpreters_head"),
    },
    "INTERPRETER_NEXT": interpreter("next", "next"),
    "THREADS": {10: at("PyInterpreterState", "tstate_head")}
    | interpreter("threads.head", "threads_head"),
    "MODULES": {11: at("PyInterpreterState", "modules")}
    | interpreter("imports.modules", "imports_modules"),
    "THREAD_NEXT": thread("next"),
    "THREAD_IDENT": thread("thread_id"),
    "THREAD_ID": {10: "0"} | thread("native_thread_id"),
    "THREAD_FRAME": {
        10: at("PyThreadState", "frame"),
        12: at("PyThreadState", "cframe"),
        NEWEST: told("thread_state.current_frame"),
    },
    "CFRAME_FRAME": {10: "0", 12: at("_PyCFrame", "current_frame"), NEWEST: "0"},
    "FRAME_CALLER": frame("f_back", "previous", "previous"),
    "FRAME_CODE": frame("f_code", "f_code", "executable"),
    "FRAME_POSITION": frame("f_lasti", "prev_instr", "instr_ptr"),
    "FRAME_LOCALS": frame("f_localsplus", "localsplus", "localsplus"),
    "FRAME_OWNER": frame("", "owner", "owner") | {10: "0"},
    "FRAME_COPY": {13: "0", NEWEST: told("interpreter_frame.tlbc_index")},
    "CODE_FLAGS": {NEWEST: at("PyCodeObject", "co_flags")},
    "CODE_FILE": code("co_filename", "filename"),
    "CODE_NAME": code("co_name", "name"),
    "CODE_FIRST_LINE": code("co_firstlineno", "firstlineno"),
    "CODE_LINES": {9: at("PyCodeObject", "co_lnotab")} | code("co_linetable", "linetable"),
    "CODE_ARGUMENTS": code("co_argcount", "argcount"),
    "CODE_LOCALS": {10: at("PyCodeObject", "co_varnames")}
    | code("co_localsplusnames", "localsplusnames"),
    "CODE_CELLS": {10: at("PyCodeObject", "co_cellvars"), NEWEST: "0"},
    "CODE_BYTECODE": {10: "0"} | code("co_code_adaptive", "co_code_adaptive"),
    "CODE_COPIES": {13: "0", NEWEST: told("code_object.co_tlbc")},
    "HEADER": {NEWEST: "sizeof(PyObject)"},
    "TUPLE_ITEMS": {NEWEST: at("PyTupleObject", "ob_item")},
    "STRING_KIND_BIT": {NEWEST: "kind_bit()"},
    "STRING_ASCII": {NEWEST: "sizeof(PyASCIIObject)"},
    "STRING_WIDE": {NEWEST: "sizeof(PyCompactUnicodeObject)"},
    "TYPE_FLAGS": {NEWEST: at("PyTypeObject", "tp_flags")},
    "TYPE_DICT_OFFSET": {NEWEST: at("PyTypeObject", "tp_dictoffset")},
    "TYPE_KEYS": {NEWEST: at("PyHeapTypeObject", "ht_cached_keys")},
}

PROGRAM = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_pystate.h>
#if PY_MINOR_VERSION >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
static int kind_bit(void) {
    PyASCIIObject string = {.state.kind = 1};
    return __builtin_ctz(*(unsigned *)&string.state);
}
int main(void) { %s }
"""

HEAD = """\
/* Where each version of CPython keeps what we read, on 64-bit Linux. From 3.13 the interpreter
 * publishes its offsets in a table at the start of _PyRuntime, and a negative number is the place
 * in that table. Made by scripts/make_python_offsets.py. */"""


def column(headers: Path) -> list[str]:
    minor = int(headers.name.removeprefix("python3.").rstrip("t"))
    values = [rules[min(last for last in rules if last >= minor)] for rules in FIELDS.values()]
    body = "".join(f'printf("%d ", (int)({value}));' for value in values)
    with tempfile.TemporaryDirectory() as folder:
        gcc = ["gcc", "-w", f"-I{headers}", "-xc", "-", "-o", f"{folder}/a"]
        subprocess.run(gcc, input=PROGRAM % body, text=True, check=True)
        offsets = subprocess.check_output([f"{folder}/a"], text=True).split()
    return [str(minor), str(int(headers.name.endswith("t"))), *offsets]


def main() -> None:
    columns = [column(next(Path(prefix).glob("include/python3.*"))) for prefix in sys.argv[1:]]
    columns.sort(key=lambda values: (values[1], int(values[0])))
    print(HEAD)
    print(f"static const int16_t python_offsets[PY_FIELD_COUNT][{len(columns)}] = {{")
    for row, name in enumerate(["MINOR", "FREE_THREADED", *FIELDS]):
        cells = ",".join(f"{values[row]:>5}" for values in columns)
        print(f"    {f'[PY_{name}]':<21} = {{{cells}}},")
    print("};")


if __name__ == "__main__":
    main()
