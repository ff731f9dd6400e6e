"""Follows the tutorial and each guide as a reader would.

Every command of a `console` block is typed into one shell, and must print the lines that are shown.
"""

import importlib.metadata
import re
import shutil
import zipfile

import pytest
from harness import ROOT, TOOLS
from pasting import OWN_NETWORK, Reader, blocks, exchanges, missing_lines
from ranks import on_path

TUTORIAL = ROOT / "docs/tutorial.md"
GUIDES = {page.stem: page for page in ROOT.glob("docs/guides/*.md")}
NEED_NOTHING = ["install", "run", "checkpoints", "compare", "tune", "debug", "unattended"]
NEED_A_PYTHON = {
    "distributed": on_path("torch"),
    "trainer": on_path("torch") | {"HF_HUB_OFFLINE": "1"},
    "lightning": on_path("torch"),
    "accelerate": on_path("torch"),
    "hydra": on_path("hydra"),
}
RECIPES = ["trainer", "lightning", "accelerate", "hydra", "uv", "wandb"]


def test_they_are_short():
    assert sum(len(page.read_text().split()) for page in [TUTORIAL, *GUIDES.values()]) < 10_000


def test_every_guide_with_commands_is_followed():
    apart = [name.removeprefix("test_guide_") for name in globals() if "test_guide_" in name]
    with_commands = {name for name, page in GUIDES.items() if exchanges(page)}
    assert with_commands == {*NEED_NOTHING, *NEED_A_PYTHON, *apart}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_quotes_its_example(name):
    example = "".join(path.read_text() for path in ROOT.glob(f"examples/{name}/*.*"))
    (quoted,) = [text for words, text in blocks(GUIDES[name]) if words != "console"]
    assert all(part in example for part in re.split(r"^ *\.\.\.\n", quoted, flags=re.M))


def test_output_that_differs_from_the_page_is_noticed():
    printed = "spotter: a completed in 1m 2s\nepoch 1 loss 0.5\nepoch 2 loss 0.25\n"
    assert not missing_lines(["epoch  1 loss 0...", "...", "spotter: a ... in 3.1s"], printed)
    assert missing_lines(["epoch 3 loss 0.5"], printed)
    assert missing_lines(["epoch 2 loss 0.25", "epoch 1 loss 0.5"], printed)
    assert missing_lines(["spotter: a failed in 1m 2s"], printed)


@pytest.mark.full
def test_the_tutorial(spotter):
    Reader(spotter).follow(TUTORIAL)


@pytest.mark.full
@pytest.mark.parametrize("name", NEED_NOTHING)
def test_a_guide(spotter, name):
    Reader(spotter).follow(GUIDES[name])


@pytest.mark.full
@pytest.mark.parametrize("name", NEED_A_PYTHON)
def test_a_guide_with_a_framework(spotter, name):
    Reader(spotter, NEED_A_PYTHON[name]).follow(GUIDES[name])


@pytest.mark.full
def test_guide_uv(spotter):
    """With no network, uv gets the real tqdm from a wheel that is made of the tests' own."""
    tqdm = importlib.metadata.distribution("tqdm")
    wheels = spotter.folder / "wheels"
    wheels.mkdir()
    with zipfile.ZipFile(wheels / f"tqdm-{tqdm.version}-py3-none-any.whl", "w") as wheel:
        for path in tqdm.files:
            if path.parts[0].startswith("tqdm") and path.suffix != ".pyc":
                wheel.write(path.locate(), path)
    # A lock covers all platforms, and on Windows tqdm needs colorama.
    metadata = f'[[dependency-metadata]]\nname = "tqdm"\nversion = "{tqdm.version}"\n'
    settings = f'no-index = true\nfind-links = ["{wheels}"]\n{metadata}'
    (spotter.folder / "uv.toml").write_text(settings)
    env = {
        "PATH": f"/usr/bin:/bin:{TOOLS}/uv/bin",
        "UV_CONFIG_FILE": str(spotter.folder / "uv.toml"),
        "UV_OFFLINE": "1",
    }
    Reader(spotter, env).follow(GUIDES["uv"])
    assert spotter.describe("locked")["Spotter"]["Python"]["Packages"]["tqdm"] == tqdm.version


@pytest.mark.full
def test_guide_wandb(spotter):
    # The test's own folder may be too long for the name of wandb's socket.
    env = on_path("wandb") | {"WANDB_ERROR_REPORTING": "false", "TMPDIR": "/tmp"}
    Reader(spotter, env).follow(GUIDES["wandb"])
    logs = [spotter("logs", name).stderr for name in ("tracked", "tracked-longer")]
    first, second = (re.search(r"offline-run-[\d_]+-(\S+)", log)[1] for log in logs)
    assert first == second


@pytest.mark.full
def test_guide_s3(spotter, minio):
    minio.client.create_bucket(Bucket="my-bucket")
    Reader(spotter, minio.env).follow(GUIDES["s3"])
    assert b'"epoch": 4' in minio.read("my-bucket", "run-7/state.json")


@pytest.mark.full
def test_guide_slurm(slurm):
    Reader(slurm.spotter).follow(GUIDES["slurm"])


@pytest.mark.full
@pytest.mark.kubernetes
def test_guide_kubernetes(kube):
    Reader(kube.spotter, {"TEST_IMAGE": kube.image}).follow(GUIDES["kubernetes"])


@pytest.mark.full
def test_guide_sdk(spotter):
    Reader(spotter, on_path("sdk2"), before=OWN_NETWORK).follow(GUIDES["sdk"])


@pytest.mark.full
def test_guide_containers(box):
    box.image("ENV PATH=/usr/local/bin:/bin", name="docker.io/library/busybox")
    (box.spotter.work / "dist").mkdir()
    shutil.copy(ROOT / "dist/spotter", box.spotter.work / "dist")
    Reader(box.spotter).follow(GUIDES["containers"])
    (quoted,) = [text for words, text in blocks(GUIDES["containers"]) if words == "dockerfile"]
    assert quoted in (ROOT / "examples/count/Dockerfile").read_text()
