"""Draws a way of saving, and an ending at any point of any save, as a list of timed steps.

docs/internals/hardening.md has the method. save_player.py carries the steps out on real files, and
simulate_saves.c feeds them to the code that decides.
"""

import random
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

FOLDERS = ["checkpoint-{}/", "step_{}/", "epoch=0-step={}/", "{}/", "ckpt{:06}/", "run/v{}/"]
NUMBERED_NAMES = ["{name}-{step}", "{name}_epoch{step}", "{step}_{name}", "out/{name}.{step}"]
FIXED_FOLDERS = ["", "", "last/", "run/state/"]
NAMES = ["model", "optimizer", "scheduler", "rng", "ema", "scaler"]
SHARDS = ["layer{}", "shard_{}", "model-{:05}-of-9", "params/{}", "w{}"]
RANKS = ["{name}_rank{host}", "{name}.{host}", "algo-{host}/{name}", "{name}-node{host}"]
KINDS = {"zip": ".pt", "safetensors": ".safetensors", "json": ".json", "raw": ".bin", "csv": ".csv"}
STOPS = ["default", "exit-0", "exit-143", "finish", "save-0", "save-143", "save-raise"]
ENDINGS = ["kill", "kill-all", "exception", "power-cut", "stop"]
LOOSE = -1  # in place of a save's number, for a file that is part of none

T = TypeVar("T")


class Step(NamedTuple):
    ms: int
    host: int
    verb: str
    path: str = ""
    word: str = ""
    save: int = 0
    size: int = 0


class File(NamedTuple):
    name: str
    kind: str
    size: int
    host: int
    pause_ms: int  # before it


@dataclass
class Draw:
    seed: int
    traits: dict[str, object] = field(default_factory=dict)
    hosts: int = 1
    steps: list[Step] = field(default_factory=list)
    saves: dict[int, dict[str, File]] = field(default_factory=dict)  # their files, by path
    trained_ms: dict[int, int] = field(default_factory=dict)  # on from each, until the ending
    best: list[str] = field(default_factory=list)
    pointer: str = ""
    ending: str = ""
    is_talkative: bool = True


class Script:
    """One way of saving."""

    def __init__(self, seed: int, most_hosts: int):
        self.dice = dice = random.Random(seed)
        self.draw = Draw(seed, hosts=min(dice.choice([1, 1, 1, 1, 2, 3]), most_hosts))
        self.traits = self.draw.traits
        self.naming = self.pick("naming", "folder", "folder", "file", "fixed", "fixed")
        styles = {"folder": FOLDERS, "file": NUMBERED_NAMES, "fixed": FIXED_FOLDERS}
        self.style = self.pick("style", *styles[self.naming])
        self.stride = self.pick("stride", 1, 1, 10, 500)
        self.first = self.pick("first", 0, 1, 1)
        self.temporary = self.pick("temporary", "", "", "", ".tmp", "~", "random", "folder")
        self.prune = self.pick("prune", "", "first", "last", "last")
        self.keep = self.pick("keep", 1, 1, 2)
        self.train_ms = self.pick("train_ms", 400, 2000, 6000, 6000, 7000, 12000)
        self.write_ms = self.pick("write_ms", 0, 0, 30, 400)
        self.in_background = self.pick("background", False, False, False, True)
        self.draw.is_talkative = self.pick("talkative", True, True, True, False)
        self.pointer = self.pick("pointer", "", "", "", "first", "last")
        self.best = self.pick("best", "", "", "", "first", "last", "later")
        self.loose = self.pick("loose", "", "", "open-log", "closed-log", "ticker")
        self.sizes = self.pick("sizes", "same", "same", "vary", "grow")
        self.files = self.pick_files()
        self.draw.pointer = "latest.json" if self.pointer else ""
        self.draw.best = ["best_model.pt", "best_optim.bin"] if self.best else []

    def pick(self, trait: str, *choices: T) -> T:
        self.traits[trait] = choice = self.dice.choice(choices)
        return choice

    def pick_files(self) -> list[File]:
        dice = self.dice
        names = NAMES[: self.pick("names", 1, 1, 2, 2, 3, 6)]
        shards = self.pick("shards", *[0] * 60, *[3] * 8, *[8] * 6, *[80] * 4, 400, 2000)
        kinds = {name: dice.choice(list(KINDS)) for name in names}
        sizes = {name: dice.choice([300, 5000, 100_000, 400_000]) for name in names}
        sizes["model"] = dice.choice([100_000, 400_000])
        if shards:
            style, start = self.pick("shard", *SHARDS), dice.randrange(2)
            more = [style.format(start + n) for n in range(shards)]
            kinds |= dict.fromkeys(more, dice.choice(list(KINDS)))
            sizes |= dict.fromkeys(more, 2_000_000 // max(shards, 20))
            names = dice.choice([more, more + names, names + more])
        pause_ms = self.pick("pause_ms", 0, 0, 0, 200, 1500, 3000, 4000)
        paused = dice.sample(range(len(names)), min(len(names), 1 if pause_ms > 1500 else 2))
        files = [
            File(name, kinds[name], sizes[name], 0, pause_ms * (n > 0 and n in paused))
            for n, name in enumerate(names)
        ]
        hosts = range(self.draw.hosts)
        sharing = self.pick("sharing", "ranks", "ranks", "first") if len(hosts) > 1 else "first"
        if sharing == "ranks":
            style = self.pick("rank", *RANKS)
            return files[1:][-1:] + [
                file._replace(name=style.format(name=file.name, host=host), host=host)
                for file in files[: max(len(files) - 1, 1)]
                for host in hosts
            ]
        return files

    def folder_of(self, save: int) -> str:
        step = (save - 1 + self.first) * self.stride
        return "" if self.naming == "file" else self.style.format(step)

    def path_of(self, file: File, save: int) -> str:
        step = (save - 1 + self.first) * self.stride
        name = self.style.format(name=file.name, step=step) if self.naming == "file" else file.name
        return self.folder_of(save) + name + KINDS[file.kind]

    def files_of(self, save: int) -> dict[str, File]:
        if save not in self.draw.saves:
            change = {"same": 0, "vary": self.dice.randrange(-40, 40), "grow": 100 * save}
            self.draw.saves[save] = {
                self.path_of(file, save): file._replace(size=file.size + change[self.sizes])
                for file in self.files
            }
        return self.draw.saves[save]

    def write(self, steps: list[Step], ms: int, path: str, file: File, save: int) -> int:
        """Returns the time at which the file is done."""
        suffix = "" if self.temporary == "folder" or save == LOOSE else self.temporary
        folder = path[: path.rfind("/") + 1]
        random_name = f"{folder}tmp{''.join(self.dice.choices('abcdefgh_xyz019', k=8))}"
        draft = random_name if suffix == "random" else path + suffix
        span = self.write_ms if file.size >= 100_000 and len(self.files) < 10 else 0
        steps.append(Step(ms, file.host, "open", draft, file.kind, save, file.size))
        steps.append(Step(ms + span // 2, file.host, "half", draft))
        steps.append(Step(ms + span, file.host, "close", draft))
        if draft != path:
            steps.append(Step(ms + span, file.host, "rename", draft, path))
        return ms + span + (self.dice.random() < 0.3)

    def remove_old(self, steps: list[Step], ms: int, host: int, save: int) -> None:
        old = save - self.keep
        if old >= 1 and self.naming == "folder":
            steps.append(Step(ms, host, "remove", self.folder_of(old).rstrip("/")))
        elif old >= 1 and (self.naming == "file" or self.prune == "first"):
            own = [path for path, file in self.files_of(old).items() if file.host == host]
            steps.extend(Step(ms, host, "remove", path) for path in own)

    def write_best(self, steps: list[Step], ms: int, save: int) -> int:
        ms = self.write(steps, ms, "best_model.pt", File("", "zip", 100_000, 0, 0), save)
        ms += self.dice.choice([0, 200])
        return self.write(steps, ms, "best_optim.bin", File("", "raw", 200_000, 0, 0), save)

    def save_on(self, host: int, ms: int, save: int, is_best: bool) -> list[Step]:
        steps: list[Step] = []
        own = {path: file for path, file in self.files_of(save).items() if file.host == host}
        pointer = File("", "json", 40, 0, 0)
        folder = self.folder_of(save) if self.naming == "folder" else ""
        draft = f"{folder[:-1]}.partial/" if folder and self.temporary == "folder" else folder
        if own and self.prune == "first":
            self.remove_old(steps, ms, host, save)
        if host == 0 and is_best and self.best == "first":
            ms = self.write_best(steps, ms, save)
        if host == 0 and self.pointer == "first":
            ms = self.write(steps, ms, "latest.json", pointer, save)
        for path, file in own.items():
            ms = self.write(steps, ms + file.pause_ms, draft + path[len(folder) :], file, save)
        if own and draft != folder:
            steps.append(Step(ms, host, "remove", folder[:-1]))
            steps.append(Step(ms, host, "rename", draft[:-1], folder[:-1]))
        if host == 0 and self.pointer == "last":
            ms = self.write(steps, ms, "latest.json", pointer, save)
        if own and self.prune == "last":
            self.remove_old(steps, ms, host, save)
        if host == 0 and is_best and self.best in ("last", "later"):
            ms = self.write_best(steps, ms + 1500 * (self.best == "later"), save)
        return [*steps, Step(ms, host, "saved", save=save)]

    def train(self, begin_ms: int, end_ms: int) -> list[Step]:
        steps: list[Step] = []
        for ms in range(begin_ms + 150, end_ms, 450):
            if self.draw.is_talkative:
                steps.extend(Step(ms, host, "print") for host in range(self.draw.hosts))
            if self.loose == "ticker":
                self.write(steps, ms, "progress.json", File("", "json", 60, 0, 0), LOOSE)
            elif self.loose:
                steps.append(Step(ms, 0, "append", "history.txt", self.loose))
        return steps

    def end(self, cut_ms: int, save: int, rest: list[Step], is_saving: bool) -> list[Step]:
        """`rest` is what was left of the save."""
        hosts = range(self.draw.hosts)
        ending = self.draw.ending = self.pick("ending", *ENDINGS, "stop")
        victim = self.dice.choice(hosts)
        if ending == "exception":
            linger_ms = self.pick("linger_ms", 20, 20, 900)
            return [
                Step(cut_ms, victim, "raise"),
                Step(cut_ms + linger_ms, victim, "exit", word="1"),
            ]
        if ending != "stop":
            return [Step(cut_ms, victim, ending)]
        handler = self.pick("handler", *STOPS)
        steps = [Step(cut_ms, host, "stop", word=handler) for host in hosts]
        for host in hosts:
            own = [step for step in rest if step.host == host and handler == "finish"]
            own = [step._replace(ms=step.ms + 20) for step in own]
            if handler.startswith("save"):
                own = self.save_on(host, cut_ms + 20, save + (not is_saving), False)
            how = {"default": "raise", "finish": "0"}.get(handler, handler.partition("-")[2])
            steps += [*own, Step(own[-1].ms + 5 if own else cut_ms + 5, host, "exit", word=how)]
        return steps

    def note_training(self, save: int, ms: int) -> None:
        for earlier in range(1, save + 1):
            self.draw.trained_ms[earlier] = self.draw.trained_ms.get(earlier, 0) + ms

    def run(self) -> Draw:
        dice, steps = self.dice, self.draw.steps
        last = self.pick("save", 1, 1, 2, 2, 3, 4, *[9] * (self.train_ms < 3000))
        skew_ms = self.pick("skew_ms", 0, 50, 1000) if self.draw.hosts > 1 else 0
        ms = dice.choice([300, 1500])
        steps += self.train(0, ms)
        for save in range(1, last + 1):
            is_best = dice.random() < 0.5
            saving = [
                step
                for host in range(self.draw.hosts)
                for step in self.save_on(host, ms + dice.randint(0, skew_ms), save, is_best)
            ]
            saving.sort(key=lambda step: step.ms)
            saved_ms = saving[-1].ms
            training = self.train(ms if self.in_background else saved_ms, saved_ms + self.train_ms)
            if save < last:
                steps += saving + training
                ms = saved_ms + self.train_ms
                self.note_training(save, self.train_ms)
        is_saving = self.pick("in_save", True, True, True, False)
        done = dice.randrange(1, len(saving)) if is_saving and len(saving) > 1 else len(saving)
        next_ms = saving[done].ms if done < len(saving) else saved_ms + self.train_ms
        cut_ms = dice.randint(saving[done - 1].ms, next_ms)
        steps += saving[:done] + [step for step in training if step.ms + 1 < cut_ms]
        self.note_training(last, max(cut_ms - saved_ms, 0))
        steps += self.end(cut_ms, last, saving[done:], done < len(saving))
        steps.sort(key=lambda step: step.ms)
        return self.draw


def draw(seed: int, most_hosts: int = 3) -> Draw:
    return Script(seed, most_hosts).run()
