"""A short run of the soak, and a check that its judge can tell."""

import pytest
from harness import BINARY
from soak import soak
from soak_judge import SLACK, Job, Story, judge, judge_growth
from soak_script import LINE


@pytest.mark.full
def test_kills_and_store_faults_lose_nothing_and_leave_nothing(tmp_path):
    run = soak(tmp_path, BINARY, seed=1, seconds=6)
    assert not run.faults
    counts = run.counts()
    assert counts["jobs Completed"] >= 4
    assert any(what.startswith("blows to") for what in counts)
    assert any(what.startswith("store ") for what in counts)


def log(attempt, *numbers):
    return "".join(LINE.format(run=f"a/{attempt}/0", number=n, loss=1) + "\n" for n in numbers)


def true_story():
    """The script is killed after save 1, and the next attempt goes on from that."""

    def note(attempt, event, time, lines, **fields):
        fields |= {"run": f"a/{attempt}/0", "attempt": ["a", attempt]}
        return fields | {"event": event, "time": time, "lines": lines}

    return Story(
        hosts=1,
        jobs=[Job("a", ["script"], "Completed", "", 2, log(1, 1, 2, 3) + log(2, 1, 2))],
        notes=[
            note(1, "started", 1, 0, save=0),
            note(1, "saved", 2, 2, save=1, mtime_ns=111),
            note(2, "started", 5, 0, save=1),
            note(2, "saved", 6, 2, save=2, mtime_ns=222),
            note(2, "finished", 7, 2, files={"save": "2"}, model={"weights": "w"}),
        ],
        heads=[(3, {111}), (8, {111, 222})],
        reported={0, 3.1, 8.1},
        restores=[(3.05, 0), (9, 2)],
        restored={"save": "2"},
        plain={"save": "2"},
        model={"weights": "w"},
    )


def change(**fields):
    return lambda story: vars(story.jobs[0]).update(fields)


def earlier(*job):
    return lambda story: story.jobs.insert(0, Job("b", *job))


LIES = {
    "is no whole save": lambda story: story.notes[2].update(save=None),
    "gave save 0, after 1": lambda story: story.notes[2].update(save=0),
    "gave save 1, after 2": lambda story: story.restores.append((9, 1)),
    "0 of its scripts finished": lambda story: story.notes.pop(),
    "the restore differs": lambda story: story.restored.update(save="1"),
    "the plain copy differs": lambda story: story.plain.update(stale="1"),
    "the model differs": lambda story: story.model.clear(),
    "in attempt 2, after []": change(blows=[]),
    "b is Stopped": earlier(["script"], "Stopped"),
    "b is Failed (the keeper": earlier(["script"], "Failed", "the keeper was killed"),
    "b is Failed (SIGKILL) in attempt 1": earlier(["script"], "Failed", "SIGKILL"),
    "b is Failed (no cause)": earlier(["script"] * 3, "Failed", "no cause", 3),
    "a/1/0 has 1 of 2": change(log=log(1, 1) + log(2, 1, 2)),
    "a/1/0 has 2 of 2": change(log=log(1, 1, 3) + log(2, 1, 2)),
    "a/2/0 has 3 of 2": change(log=log(1, 1, 2) + log(2, 1, 2, 2)),
    "left behind: an upload": lambda story: story.left.append("an upload"),
}


@pytest.mark.parametrize("complaint", LIES)
def test_the_judge_finds_each_loss_and_each_lie(complaint):
    story = true_story()
    assert judge(story) == []
    LIES[complaint](story)
    (fault,) = judge(story)
    assert complaint in fault


def test_the_judge_tells_a_leak_from_warming_up_and_from_bursts():
    warm = [min(n, 20) * 1000 + n % 7 * 500 for n in range(100)]
    assert not list(judge_growth({("agent", measure): warm for measure in SLACK}))
    slow = [50 + n // 10 for n in range(100)]
    assert list(judge_growth({("agent", "descriptors"): slow})) == [
        "agent: descriptors grew from 52 to 57"
    ]
    assert not list(judge_growth({("database", "WAL KiB"): range(0, 4100, 41)}))
    assert list(judge_growth({("database", "WAL KiB"): range(0, 8200, 82)}))
