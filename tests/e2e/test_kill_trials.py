"""A short run of the benchmark's kill -9 trials, and a check that its judge can tell."""

import itertools
from types import SimpleNamespace

import pytest
from harness import BINARY
from kill_trials import VICTIMS, Rig, Trial, play_all
from kill_writer import FORMATS, SCENARIOS, write_save


@pytest.mark.full
@pytest.mark.parametrize("store", ["minio", "seaweedfs"])
def test_kills_leave_no_torn_object_and_no_broken_restore(request, store):
    cases = enumerate(itertools.product(VICTIMS, SCENARIOS), start=store == "minio")
    trials = [Trial("spotter", *case, store, number, seed=1) for number, case in cases]
    results = play_all(trials, request.getfixturevalue(store), BINARY, len(trials))
    assert not [result for result in results if result.failed]
    assert any(result.restored for result in results)


@pytest.mark.parametrize("number", range(len(FORMATS)))
def test_the_judge_refuses_a_short_changed_missing_or_older_file(tmp_path, number):
    trial = Trial("spotter", "both", "fixed-names", "minio", number, seed=1)
    rig = Rig(trial, SimpleNamespace(env={}, endpoint=""), "bucket", tmp_path, BINARY)
    path = rig.saves / "scheduler.bin"
    versions = []
    for save in (1, 2):
        write_save(rig.saves, trial.scenario, trial.form, save, lambda _: None)
        assert rig.whole_save(rig.saves) == save
        versions.append(path.read_bytes())
    older, whole = versions
    for data in [b"", whole[:-1], whole[:5000] + older[5000:], older]:
        path.write_bytes(data)
        assert rig.whole_save(rig.saves) is None
    path.unlink()
    assert rig.whole_save(rig.saves) is None
