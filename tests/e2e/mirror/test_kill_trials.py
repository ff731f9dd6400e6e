"""A short run of the benchmark's kill -9 trials, and a check that its judge can tell."""

import itertools

import pytest
from harness import BINARY
from kill_trials import VICTIMS, Trial, play_all
from kill_writer import SCENARIOS, Writer


@pytest.mark.full
@pytest.mark.parametrize("store", ["minio", "seaweedfs"])
def test_kills_leave_no_torn_object_and_no_broken_restore(request, store):
    cases = enumerate(itertools.product(VICTIMS, SCENARIOS), start=store == "minio")
    trials = [Trial("spotter", *case, store, number, seed=1) for number, case in cases]
    results = play_all(trials, request.getfixturevalue(store), BINARY, len(trials))
    assert not [result for result in results if result.failed]
    assert any(result.restored for result in results)


@pytest.mark.parametrize("number", [1, 2])
def test_the_judge_refuses_a_short_changed_missing_or_older_file(tmp_path, number):
    writer = Writer("fixed-names", number)
    path = tmp_path / "scheduler.bin"
    writer.write(tmp_path, 2)
    assert writer.whole_save(tmp_path) == 2
    older, whole = writer.content(path.name, 1), path.read_bytes()
    for data in [b"", whole[:-1], whole[:5000] + older[5000:], older]:
        path.write_bytes(data)
        assert writer.whole_save(tmp_path) is None
    path.unlink()
    assert writer.whole_save(tmp_path) is None
