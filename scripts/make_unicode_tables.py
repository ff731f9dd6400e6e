"""Print src/contract/unicode_tables.inc from the Unicode data of the Python that runs this."""

import sys
import textwrap
import unicodedata

CODES = range(sys.maxunicode + 1)


def printable_edges() -> list[str]:
    return [
        f"{code:#x}" for code in CODES[1:] if chr(code).isprintable() != chr(code - 1).isprintable()
    ]


def upper_runs() -> list[str]:
    runs: list[list[int]] = []
    for code in CODES:
        upper = chr(code).upper()
        if len(upper) > 1 or upper == chr(code):
            continue
        shift = ord(upper) - code
        first, last, step, run_shift = runs[-1] if runs else [0, 0, 0, 0]
        if shift == run_shift and code - last in ((1, 2) if first == last else (step,)):
            runs[-1] = [first, code, code - last, shift]
        else:
            runs.append([code, code, 1, shift])
    return [f"{{{first:#x},{last:#x},{step},{shift}}}" for first, last, step, shift in runs]


def upper_expansions() -> list[str]:
    return [
        f"{{{code:#x},{{{','.join(f'{ord(part):#x}' for part in chr(code).upper())}}}}}"
        for code in CODES
        if len(chr(code).upper()) > 1
    ]


def table(declaration: str, items: list[str]) -> None:
    body = textwrap.fill(", ".join(items), 100, initial_indent="    ", subsequent_indent="    ")
    print(f"\nstatic const {declaration}[] = {{\n{body}\n}};")


if __name__ == "__main__":
    print(f"/* Unicode {unicodedata.unidata_version}. Made by scripts/make_unicode_tables.py. */")
    table("uint32_t printable_edges", printable_edges())
    table("struct upper_run upper_runs", upper_runs())
    table("struct upper_expansion upper_expansions", upper_expansions())
