"""What `rm` and a rerun may destroy, and what they must leave."""

import pytest
from harness import untar, write

SAVE = """
    cd /opt/ml
    echo {} > checkpoints/$TRAINING_JOB_NAME.json
    echo w > model/w
    echo t > output/tensorboard/t
"""


def run(spotter, name, script, *options, **more):
    return spotter("run", "--name", name, *options, spotter.script(script, "run.sh"), **more)


def stored_files(spotter):
    root = spotter.home / "store/spotter"
    found = [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()]
    return sorted(path for path in found if ".spotter" not in path)


def test_jobs_that_go_together_keep_nothing_for_each_other(spotter):
    run(spotter, "a", f"{SAVE}\nexit 1", code=1)
    spotter("resume", "--name", "b", "a", code=1)
    assert spotter("rm", "a", "b").stderr == ""
    assert stored_files(spotter) == []


def test_files_that_the_job_did_not_write_stay(spotter):
    write(spotter.stored("a", "output/before"), "mine")
    write(spotter.stored("a", "tensorboard-output/before"), "mine")
    run(spotter, "a", f"{SAVE}\necho mine > {spotter.stored('a', 'output/during')}")
    write(spotter.stored("a", "checkpoints/best/after"), "mine")
    assert spotter("rm", "a").stderr.count("that a did not write") == 3
    assert stored_files(spotter) == [
        "a/checkpoints/best/after",
        "a/output/before",
        "a/output/during",
        "a/tensorboard-output/before",
    ]
    assert not spotter.stored("a", "checkpoints/.spotter").exists()


@pytest.mark.parametrize(
    ("option", "place", "kept"),
    [
        ("--input", "{a}/output/model.tar.gz", ["output/model.tar.gz"]),
        ("--input", "s3://spotter/a/output/mod", ["output/model.tar.gz"]),
        ("--from", "a", ["checkpoints/a.json"]),
        ("--checkpoints", "s3://spotter/a/checkpoints", ["checkpoints/a.json"]),
    ],
)
def test_what_another_job_uses_stays_until_both_go(spotter, option, place, kept):
    spotter.env["SPOTTER_EMBEDDED_STORE"] = str(spotter.home / "store")
    for names in (["a", "b"], ["a"]):
        run(spotter, "a", SAVE)
        run(spotter, "b", "", option, place.format(a=spotter.stored("a")))
        said = spotter("rm", *names).stderr
        left = [path[2:] for path in stored_files(spotter) if path.startswith("a/")]
        assert (left, "which b uses" in said) == (([], False) if "b" in names else (kept, True))


@pytest.mark.parametrize("folder", ["code", "output", "model", "checkpoints"])
def test_the_only_copy_of_a_sizeable_file_takes_force(spotter, folder):
    run(spotter, "a", f"head -c 2000000 /dev/urandom > /opt/ml/{folder}/weights")
    refusal = spotter("rm", "a", code=2).stderr
    assert "only copy" in refusal and ("model.tar" if folder == "model" else "/weights") in refusal
    assert spotter.describe("a") and spotter.stored("a", "output/model.tar.gz").exists()
    spotter("rm", "--force", "a")
    assert stored_files(spotter) == []


def test_files_that_exist_elsewhere_take_no_force(spotter):
    (spotter.work / "table").write_bytes(bytes(2_000_000))
    script = "cp table /opt/ml/model; cp table /opt/ml/checkpoints"
    run(spotter, "a", script, "--output", "../out", "--checkpoints", "../saves", "--retries", 1)
    spotter("rm", "a")


@pytest.mark.parametrize("hosts", [1, 2])
def test_an_empty_model_neither_replaces_one_nor_is_announced(spotter, hosts):
    options = ["--output", "../out", "--hosts", hosts]
    first = run(spotter, "a", "exit 1", *options, code=1).stderr
    assert "model.tar.gz" not in first and "(not stored)" in spotter("describe", "a").stdout
    spotter("rm", "a")
    script = f"[ $(hostname) != algo-{hosts} ] || echo w > /opt/ml/model/w"
    assert "model.tar.gz" in run(spotter, "a", script, *options).stderr
    spotter("rm", "a")
    last = run(spotter, "a", "exit 1", *options, code=1).stderr
    assert last.count("still that of an earlier attempt or job") == last.count("model.tar.gz") == 1
    assert untar(spotter.folder / "out/a/output/model.tar.gz") == {"w": b"w\n"}


@pytest.mark.parametrize("path", ["weights", ".spotter-restore/0/1"])
def test_what_a_killed_agent_had_restored_takes_no_force(spotter, path):
    run(spotter, "a", "")
    write(spotter.home / "jobs/a/attempt-1/algo-1/ml/checkpoints" / path, "x" * 2000000)
    spotter("rm", "a")
    assert stored_files(spotter) == []
