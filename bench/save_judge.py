"""Judges what a restore gave against the draw that was played."""

from dataclasses import dataclass

from save_draws import LOOSE, Draw

# A script's progress is evidence after 5 s. Without it, a rest of 10 s is.
TRAINED_MS = 5000
RESTED_MS = 10000

Found = dict[str, tuple[int, bool]]  # by path: the number of its save, and whether it is whole


@dataclass(frozen=True)
class Verdict:
    restored: int  # the number of the save; 0 for none
    broken: str  # why a script could not go on from it
    lost: bool  # a later save had been trained on from


def find_break(draw: Draw, found: Found) -> tuple[int, str]:
    paths = {path for files in draw.saves.values() for path in files}
    newest = max((save for path, (save, _) in found.items() if path in paths), default=0)
    for path in draw.saves.get(newest, {}):
        if found.get(path) != (newest, True):
            return newest, f"{path} is {found.get(path, 'missing')} in save {newest}"
    for path, (save, is_whole) in found.items():
        if save > newest and path not in draw.best and path != draw.pointer:
            return newest, f"{path} is of save {save}, beside save {newest}"
        if save == 0 or (not is_whole and save != LOOSE and path not in paths and save >= newest):
            if path in paths or path in draw.best or path == draw.pointer:
                return newest, f"{path} is cut short"
    best = {found.get(path) for path in draw.best}
    if len(best) > 1 or any(item and not item[1] for item in best):
        return newest, f"the best files are {best}"
    if draw.pointer and found.get(draw.pointer, (0, True)) != (newest, True):
        return newest, f"the pointer is {found.get(draw.pointer)} beside save {newest}"
    return newest, ""


def judge(draw: Draw, found: Found, slack_ms: int) -> Verdict:
    restored, broken = find_break(draw, found)
    needed_ms = (TRAINED_MS if draw.is_talkative else RESTED_MS) + slack_ms
    lost = any(save > restored and ms >= needed_ms for save, ms in draw.trained_ms.items())
    return Verdict(restored, broken, lost)
