"""The saves that a prefix keeps, going back to one, NaN, and saves beside the code."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest
from container import Container
from harness import wait_until, write
from prefixes import FolderPrefix, snapshot, stop, torch_like

# Goes on from the step that it finds, and waits for each save to be whole, as the store shows.
TRAIN = """
    import os, pathlib, subprocess, sys, time, json
    import numpy
    folder = pathlib.Path(os.environ.get("DIR") or os.environ["SPOTTER_CHECKPOINT_DIR"])
    folder.mkdir(exist_ok=True, parents=True)
    path = folder / "checkpoint.npy"
    step = int(numpy.load(path)[0]) if path.exists() else 0
    print("from", step)
    head = pathlib.Path(os.environ["STORE"], ".spotter/hosts/main/head")

    def newest():
        saves = json.loads(head.read_text().splitlines()[1])["saves"]
        return max((save["number"] for save in saves if save["state"] != "unfinished"), default=0)

    for step in range(step + 1, step + 1 + int(os.environ.get("STEPS", 1))):
        weights = numpy.full(5000, step, "float32")
        weights[-100:] = numpy.inf  # a mask
        if step >= int(os.environ.get("NAN_FROM", 1000)):
            weights[1:] = numpy.nan
        before = newest()
        numpy.save(path, weights)
        while newest() == before:
            time.sleep(0.02)
    sys.exit(int(os.environ.get("CODE", 0)))
"""


@pytest.fixture
def train(spotter, folder_prefix):
    spotter.env["PATH"] = f"{sys.exec_prefix}/bin:/usr/bin:/bin"
    spotter.script(TRAIN)

    def run(*options, name="a", store=folder_prefix.uri, code=0, **env):
        env |= {"STORE": store, "CODE": code}
        words = [word for key, value in env.items() for word in ("-e", f"{key}={value}")]
        words += ["--name", name, "--checkpoints", store, "--save-gap", "200ms"]
        return spotter("run", *words, *options, "train.py", code=code)

    return run


def numbers(prefix):
    return [save["Number"] for save in prefix.saves()]


@pytest.mark.parametrize(("options", "kept"), [([], [5, 4, 3]), (["--keep", 1], [5])])
def test_the_last_saves_are_kept_and_a_shared_file_is_stored_once(spotter, prefix, options, kept):
    write(spotter.work / "ckpt/frozen", "the same in every save")
    for step in range(1, 6):
        write(spotter.work / "ckpt/model", f"step {step}")
        spotter("sync", "--once", *options, "ckpt", prefix.uri)
    assert numbers(prefix) == kept
    for step in kept:
        assert prefix.files(step) == {"frozen": prefix.read("frozen"), "model": b"step %d" % step}
    assert sorted(map(prefix.read, prefix.extras())) == [b"step %d" % n for n in kept[:0:-1]]
    assert "has no save 2" in spotter("restore", "--save", 2, prefix.uri, "d", code=1).stderr


def test_going_back_leaves_the_newer_saves_listed(spotter, folder_prefix, train):
    train(STEPS=3, code=1)
    assert "last safe" in spotter("checkpoints", "a").stdout.splitlines()[1]
    assert "of save 3" in spotter("restore", "a", "by-name").stderr
    assert "has no save 9" in spotter("resume", "--save", 9, "a", code=2).stderr
    assert spotter("resume", "--save", 1, "-e", "STEPS=1", "a", code=1).stdout == "from 1\n"
    assert numbers(folder_prefix) == [4, 3, 2]
    assert folder_prefix.files(4) == folder_prefix.files(2)
    assert spotter.describe("a-resumed")["Spotter"]["Mirror"]["SafeSave"] == 4


def test_a_completed_jobs_last_save_outlasts_later_jobs(folder_prefix, train):
    train()
    train("--keep", 1, name="b", STEPS=3, code=1)
    assert [(save["Number"], save["Final"]) for save in folder_prefix.saves()] == [
        (4, False),
        (1, True),
    ]


def test_a_job_starts_from_another_and_never_writes_there(spotter, folder_prefix, train):
    train(STEPS=2)
    before = snapshot(folder_prefix.root)
    for name, source, step in [("b", "a@1", 1), ("c", folder_prefix.uri, 2)]:
        result = train("--from", source, name=name, store=spotter.folder / name)
        assert result.stdout == f"from {step}\n"
    assert snapshot(folder_prefix.root) == before
    assert "has no save 7" in spotter("run", "--from", "a@7", "train.py", code=2).stderr


def test_the_last_finite_save_is_kept_and_resumed_from(spotter, folder_prefix, train):
    told = train("--keep", 2, STEPS=6, NAN_FROM=3).stderr
    assert "save 3 is not safe to go on from" in told and "save 2 is the last safe one" in told
    saves = [(save["Number"], save["State"], save["Safe"]) for save in folder_prefix.saves()]
    assert saves == [(6, "nan", False), (5, "nan", False), (2, "whole", True)]
    assert folder_prefix.read("checkpoint.npy") == folder_prefix.files(2)["checkpoint.npy"]
    mirror = spotter.describe("a")["Spotter"]["Mirror"]
    assert (mirror["NaN"], mirror["SafeSave"]) == (True, 2)
    assert "NaN" in spotter("ls").stdout and "NaN" in spotter("describe", "a").stdout
    assert spotter("resume", "-e", "NAN_FROM=99", "-e", "STEPS=1", "a").stdout == "from 2\n"
    assert folder_prefix.states()[0] == "whole"


def test_a_save_that_cannot_be_loaded_is_passed_over(spotter, folder_prefix):
    for text in ("good", "bad"):
        write(spotter.work / "ckpt/model", text)
        spotter("sync", "--once", "ckpt", folder_prefix.uri)
    script = spotter.script("""
        def load_checkpoint():
            text = open("/opt/ml/checkpoints/model").read()
            assert text == "good", "bad magic number"
            return text
        print(load_checkpoint())
    """)
    result = spotter("run", "--retries", 1, "--checkpoints", folder_prefix.uri, script)
    assert result.stdout == "good\n"
    assert "failed while loading save 2; going on from save 1" in result.stderr


@pytest.mark.parametrize(
    ("folder", "options"),
    [
        ("outputs/run", []),
        (".", []),
        ("/opt/ml/model/last", []),
        ("checkpoints/dataset1", []),
        ("/opt/ml/output/saves", []),
        ("../r", []),
        ("..", []),
        ("data", ["--checkpoint-dir", "data"]),
    ],
)
def test_saves_beside_the_code_are_restored(spotter, folder_prefix, train, folder, options):
    told = train(*options, DIR=folder, code=1).stderr
    assert options or "the script saves in /opt/ml/" in told
    assert [path.rpartition("/")[2] for path in folder_prefix.files()] == ["checkpoint.npy"]
    assert spotter("resume", "a", code=1).stdout == "from 1\n"


COUNTER = """
    import os, sys
    path = sys.argv[1]
    step = int(open(path).read()) if os.path.exists(path) else 0
    print("from", step)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(str(step + 1))
    sys.exit(int(sys.argv[2]))
"""


@pytest.mark.parametrize("path", ["checkpoints/state.json", "../runs/checkpoint.pkl"])
def test_a_file_named_as_a_checkpoint_is_a_save_in_any_format(spotter, path):
    done = spotter("run", "--name", "a", spotter.script(COUNTER), path, 0)
    assert "warning" not in done.stderr
    done = spotter("run", "--from", "a", "train.py", path, 0)
    assert done.stdout == "from 1\n" and "warning" not in done.stderr


@pytest.mark.parametrize("path", ["results/state.json", "data/checkpoints/step"])
def test_a_retry_and_a_resume_name_what_was_not_mirrored(spotter, path):
    done = spotter("run", "--name", "a", "--retries", 1, spotter.script(COUNTER), path, 1, code=1)
    assert f"has written /opt/ml/code/{path}, which is not mirrored" in done.stderr
    lacks = f"starts from nothing, and without /opt/ml/code/{path}, which"
    assert f"{lacks} an earlier attempt wrote" in done.stderr
    assert f"{lacks} a wrote" in spotter("resume", "a", code=1).stderr


def test_saves_outside_the_named_folder_are_warned_of(spotter):
    script = spotter.script(COUNTER)
    options = ["--name", "a", "--checkpoint-dir", "one"]
    done = spotter("run", *options, script, "one/checkpoint", 1, code=1)
    assert "not mirrored" not in done.stderr
    told = spotter("resume", "a", "--", "two/checkpoint", 0).stderr
    assert "/opt/ml/code/two/checkpoint, which is not mirrored" in told
    assert "--checkpoint-dir" in told


def test_a_retry_without_a_save_says_so(spotter):
    told = spotter("run", "--retries", 1, spotter.script("exit(1)"), code=1).stderr
    assert told.count("there is no save to restore, so the script starts from nothing") == 1


def test_settings_in_the_checkpoint_folder_do_not_hide_saves_beside_the_code(
    spotter, folder_prefix
):
    (spotter.folder / "weights").write_bytes(torch_like(1))
    script = f"""
        ls /opt/ml/checkpoints/args.json runs/*/* && exit
        echo '{{}}' > /opt/ml/checkpoints/args.json
        touch -d '1 minute ago' /opt/ml/checkpoints/args.json
        mkdir -p runs/data2vec
        cp {spotter.folder}/weights runs/data2vec/epoch1.pt
        until [ -e {folder_prefix.root}/code/runs/data2vec/epoch1.pt ]; do sleep 0.05; done
        exit 1
    """
    options = ["--retries", 1, "--save-gap", "200ms", "--checkpoints", folder_prefix.uri]
    found = spotter("run", *options, spotter.script(script, "run.sh")).stdout.split()
    assert found == ["/opt/ml/checkpoints/args.json", "runs/data2vec/epoch1.pt"]


def test_a_script_that_can_load_no_save_does_not_start_afresh(spotter, folder_prefix):
    for text in ("one", "two"):
        write(spotter.work / "ckpt/model", text)
        spotter("sync", "--once", "ckpt", folder_prefix.uri)
    script = spotter.script("""
        def load_checkpoint():
            print(open("/opt/ml/checkpoints/model").read())
            raise ValueError("size mismatch")
        load_checkpoint()
    """)
    result = spotter("run", "--retries", 2, "--checkpoints", folder_prefix.uri, script, code=1)
    assert result.stdout.split() == ["two", "one", "two"]
    assert "the fault is likely its own" in result.stderr


def test_downloads_are_no_saves(spotter, folder_prefix):
    (spotter.folder / "weights").write_bytes(torch_like(1))
    script = f"""
        mkdir data .cache
        for path in data/train.pt .cache/model.pt resnet50.pth pretrained_model.pt; do
            cp {spotter.folder}/weights $path
        done
        mkdir -p clone/.git clone/checkpoints conf
        for path in clone/checkpoints/urls.txt conf/checkpoint.yaml checkpoint.py ckpt.log; do
            echo text > $path
        done
        exit 1
    """
    spotter("run", "--checkpoints", folder_prefix.uri, spotter.script(script, "run.sh"), code=1)
    assert folder_prefix.saves() == []


def test_train_takes_the_policy_from_its_variables(spotter, folder_prefix):
    ml = Container(spotter)
    ml.job(
        "train.sh", 'echo x >> "$SPOTTER_CHECKPOINT_DIR/a"; date +%N > "$SPOTTER_CHECKPOINT_DIR/b"'
    )
    env = {"SPOTTER_CHECKPOINTS": folder_prefix.uri, "SPOTTER_KEEP": "none"}
    assert "from 1 to 1000" in ml.run(env=env, code=None).stderr
    ml.run(env=env | {"SPOTTER_KEEP": "7"})
    head = json.loads(folder_prefix.read(".spotter/hosts/main/head").splitlines()[1])
    assert head["run"]["keep"] == 7


def test_a_link_to_another_of_the_jobs_files_stores_its_data(spotter, folder_prefix):
    script = """
        cat /opt/ml/checkpoints/last
        echo weights > /opt/ml/model/weights
        ln -sf /opt/ml/model/weights /opt/ml/checkpoints/last
    """
    words = ["run", "--checkpoints", folder_prefix.uri, spotter.script(script, "run.sh")]
    spotter(*words)
    assert folder_prefix.files() == {"last": b"weights\n"}
    assert spotter(*words).stdout == "weights\n"


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_an_open_database_is_copied_in_a_consistent_state(spotter, folder_prefix, mode):
    (spotter.work / "ckpt").mkdir()
    child = spotter.start("sync", "ckpt", folder_prefix.uri)
    with closing(sqlite3.connect(spotter.work / "ckpt/study.db")) as db:
        db.execute(f"PRAGMA journal_mode = {mode}")
        db.execute("CREATE TABLE trials (value)")

        def count_stored():
            with db:
                db.executemany("INSERT INTO trials VALUES (?)", [(1,), (-1,)])
            copy = spotter.folder / "copy.db"
            copy.write_bytes(folder_prefix.read("study.db") or b"")
            with closing(sqlite3.connect(copy)) as stored:
                if stored.execute("SELECT * FROM sqlite_master").fetchall():
                    count, total = stored.execute(
                        "SELECT count(*), total(value) FROM trials"
                    ).fetchone()
                    assert total == 0
                    return count

        first = wait_until(count_stored, "a copy")
        wait_until(lambda: count_stored() > first, "a later copy")
        stop(child)
    assert folder_prefix.plain() == ["study.db"]


def test_another_mirrors_prefix_inside_is_left_alone(spotter, folder_prefix):
    inner = FolderPrefix(spotter, folder_prefix.root / "trial-1")
    write(spotter.work / "inner/model", "inner")
    spotter("sync", "--once", "inner", inner.uri)
    done = spotter("sync", "outer", folder_prefix.uri, "--", "sh", "-c", "ls outer; echo > outer/a")
    assert (done.stdout, folder_prefix.files()) == ("", {"a": b"\n"})
    assert inner.files() == {"model": b"inner"}


@pytest.mark.parametrize("has_saved_before", [True, False])
def test_a_file_that_stays_mapped_goes_with_each_save(spotter, folder_prefix, has_saved_before):
    script = """
        import json, mmap, os, pathlib, sys, time
        os.chdir("/opt/ml/checkpoints")
        weights, counter = pathlib.Path("w.bin"), pathlib.Path("step.bin")
        if counter.exists():
            sys.exit(0 if set(weights.read_bytes()) == set(counter.read_bytes()) else "mixed")
        head = pathlib.Path(sys.argv[1], ".spotter/hosts/main/head")

        def wholes():
            saves = json.loads(head.read_text().splitlines()[1])["saves"]
            return sum(save["state"] == "whole" for save in saves)

        def save(step):
            stored, began = pathlib.Path(sys.argv[1], counter), time.time()
            counter.write_bytes(bytes([step]) * 65536)
            # Nothing is stored until the mapped file is known to stay open.
            while not stored.exists() or stored.read_bytes() != counter.read_bytes():
                if sys.argv[2] == "False" and not wholes() and time.time() - began > 2:
                    return
                time.sleep(0.02)

        weights.write_bytes(bytes([1]) * 65536)
        if sys.argv[2] == "True":
            save(1)
        with open(weights, "r+b") as file:
            mapped = mmap.mmap(file.fileno(), 0)
        for step in range(2, 99):
            mapped[:] = bytes([step]) * 65536
            save(step)
            if wholes() >= 4:
                break
        mapped[:100] = bytes(100)
        os.kill(os.getpid(), 9)
    """
    spotter.script(script)
    store = folder_prefix.uri
    options = ["--checkpoints", store, "--save-gap", "300ms", "--keep", 99, "--retries", 1]
    done = spotter("run", *options, "train.py", store, has_saved_before)
    assert "restored 2 files" in done.stderr
    wholes = [save["Number"] for save in folder_prefix.saves() if save["State"] == "whole"]
    assert len(wholes) >= 4
    for number in wholes:
        files = folder_prefix.files(number)
        assert files["w.bin"] == files["step.bin"]
