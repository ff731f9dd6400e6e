"""Files as people really save them work like clean ones, or get a message that names the cause."""

import json
import subprocess

import pytest
from container import Container, virtualenv, wheel
from harness import write

SCRIPT = '#!/bin/bash\nname="Café 実験"\nif true; then\n  echo "<$name>" \\\n    "<$2>"\nfi\n'
ODD_NAME = "мои опыты (2) 実験"


def windows(text):
    """As Notepad saves it: with a byte order mark and CRLF, and without the last line end."""
    return text.rstrip("\n").replace("\n", "\r\n").encode("utf-8-sig")


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def job_file(program, *channels):
    parameters = {"sagemaker_program": program, "title": "Café “2”"}
    request = {"HyperParameters": parameters, "InputDataConfig": channels}
    return json.dumps(request, indent=2, ensure_ascii=False)


def channel(name, mode, **source):
    return {"ChannelName": name, "InputMode": mode, "DataSource": {"S3DataSource": source}}


def test_a_project_from_windows_runs_like_a_clean_one(spotter):
    project = spotter.work / ODD_NAME
    spotter.env |= virtualenv(spotter.folder / "my venv") | {"LANG": "C"}
    spotter.env["PIP_FIND_LINKS"] = str(wheel(spotter.folder / "index", "needed").parent)
    script = """
import needed, os, sys
data = "/opt/ml/input/data/"
print(sys.argv[2], needed.VERSION, sorted(os.listdir()), sep="|")
print(open(data + "files/фото 1.txt").read(), open(data + "lines_0").read(), sep="|")
"""
    lines = [{"x-ref": "фото 1.txt", "label": label} for label in ("猫", 0.1)]
    files = {
        "code/учить меня.py": windows(script),
        "code/requirements.txt": "# для опыта\r\nneeded".encode("utf-16"),
        "code/.gitignore": windows("старые данные/\n*.bin"),
        "code/старые данные/a": b"",
        "code/веса.bin": b"",
        "data/фото 1.txt": b"pixels",
        "data/files.json": windows('[{"prefix": "./"},\n"фото 1.txt"]'),
        "data/lines.jsonl": b"\r\n".join(windows(json.dumps(line)) for line in lines),
    }
    listed = channel("files", "File", S3DataType="ManifestFile", S3Uri="data/files.json")
    piped = channel(
        "lines",
        "Pipe",
        S3DataType="AugmentedManifestFile",
        S3Uri="data/lines.jsonl",
        AttributeNames=["x-ref", "label"],
    )
    files["my job.json"] = windows(job_file("учить меня.py", listed, piped))
    for name, data in files.items():
        save(project / name, data)
    subprocess.run(["git", "init", "--quiet", project], env=spotter.env, check=True)

    result = spotter("run", "--source-dir", "code", "--job", "my job.json", cwd=project)
    assert result.stdout.splitlines()[-2:] == [
        "Café “2”|1|['.gitignore', 'requirements.txt', 'учить меня.py']",
        "pixels|pixels猫pixels0.1",
    ]


def test_a_job_file_that_cannot_be_read_starts_nothing(spotter):
    text = job_file("train.py")
    for data, message in [
        (text.encode("utf-16"), "the text is UTF-16; save it as UTF-8"),
        (text.encode("utf-16-le"), "NUL bytes, as UTF-16 and binary files do; save it as UTF-8"),
        (text.encode("cp1252"), "line 4, column 17: unable to decode byte"),
        (windows(text.replace("[]", "[],")), "line 7, column 1: string or '}' expected"),
    ]:
        path = save(spotter.work / "job.json", data)
        errors = spotter("run", "--job", path, code=2).stderr
        assert f"{path}: " in errors and message in errors
    assert not (spotter.home / "jobs").exists()


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        (" s3://bucket/run", "' s3://bucket/run' is not a URI"),
        ("“s3://bucket/run”", "'“s3://bucket/run”' is not a URI"),
        ("C:\\runs\\7", "'C:\\runs\\7' is not a URI"),
        ("~/runs/7", "no shell has expanded the ~ in '~/runs/7'"),
    ],
)
def test_a_mistyped_uri_does_not_become_a_local_folder(spotter, uri, message):
    script = spotter.script("")
    request = json.loads(job_file("train.py")) | {"CheckpointConfig": {"S3Uri": uri}}
    path = write(spotter.folder / "job.json", json.dumps(request))
    assert message in spotter("run", "--source-dir", ".", "--job", path, code=2).stderr
    assert message in spotter("run", "--checkpoints", uri, script, code=2).stderr
    assert list(spotter.work.iterdir()) == [script]


def test_what_is_stored_below_a_folder_called_tilde_is_restored(spotter):
    write(spotter.work / "saves/model", "weights")
    spotter("sync", "--once", "saves", "./~/runs")
    spotter("restore", "~/runs", "copy")
    assert (spotter.work / "copy/model").read_text() == "weights"


def test_a_manifest_that_cannot_be_read_is_the_reason(spotter):
    spotter.script("")
    source = {"S3DataType": "AugmentedManifestFile", "S3Uri": "lines", "AttributeNames": ["a"]}
    path = write(spotter.work / "job.json", job_file("train.py", channel("a", "Pipe", **source)))
    for data, message in [
        ('{"a": 1}\r\n'.encode("utf-16"), "line 1: the text is UTF-16; save it as UTF-8"),
        (b"{\"a\": 1}\n{'a': 2}\n", "line 2: string or '}' expected"),
    ]:
        save(spotter.work / "lines", data)
        errors = spotter("run", "--source-dir", ".", "--job", path, code=1).stderr
        assert f"manifest {spotter.work}/lines: {message}" in errors


def test_a_submitting_script_with_crlf_is_pointed_out(spotter):
    errors = spotter("run", f"{spotter.script('')}\r", code=2).stderr
    assert "train.py' ends in a carriage return" in errors and "dos2unix" in errors


@pytest.fixture
def ml(spotter):
    container = Container(spotter, ODD_NAME)
    container.job("мой run.sh", title="a b")
    container.entry = container.code / "мой run.sh"
    return container


@pytest.mark.parametrize(
    "data", [windows(SCRIPT), SCRIPT.replace("\n", "\r").encode()], ids=["crlf", "cr"]
)
def test_a_shell_script_and_its_configuration_may_have_any_line_ends(ml, data):
    save(ml.entry, data)
    for path in (ml.base / "input/config").iterdir():
        save(path, windows(path.read_text().replace(", ", ",\n")))
    assert ml.run().stdout == "<Café 実験> <a b>\n"
    assert ml.entry.read_bytes() == data


def test_a_cr_amid_clean_lines_is_kept_and_pointed_out(ml):
    save(ml.entry, b"#!/bin/sh\nx=1\r\necho ${#x}\nexit\n\x1f\x8b\0\xff")
    result = ml.run()
    assert result.stdout == "2\n" and "line 2 of мой run.sh ends in CRLF" in result.stderr


def test_train_names_the_file_that_it_cannot_read(ml):
    save(ml.entry, SCRIPT.encode("utf-16"))
    assert "the entry point мой run.sh: the text is UTF-16; save it as UTF-8" in ml.fails()
    path = ml.base / "input/config/hyperparameters.json"
    save(path, '{"a": "1"}'.encode("utf-16"))
    assert "hyperparameters.json: the text is UTF-16; save it as UTF-8" in ml.fails()
    save(path, '{\n“a”: "1"}'.encode())
    assert "hyperparameters.json: not valid JSON at line 2, column" in ml.fails()
