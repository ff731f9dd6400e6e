"""Real frameworks die in the middle of a save or diverge, and must go on from the last good one."""

import json

import pytest
from harness import BINARY, PROGRAMS, TOOLS

pytestmark = pytest.mark.full

JOBS = PROGRAMS / "frameworks"
NEEDS = {"keras": "keras", "orbax": "orbax-xgboost", "xgboost": "orbax-xgboost"}


def environment(spotter, framework):
    return {
        "PATH": f"{TOOLS}/{NEEDS.get(framework, 'torch')}/bin:/usr/bin:/bin",
        "SPOTTER_BINARY": str(BINARY),
        "STORED_SAVES": str(spotter.stored("a", "checkpoints")),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "JAX_PLATFORMS": "cpu",
    }


def report(result):
    return json.loads(result.stdout.splitlines()[-1])


def saves(spotter, name):
    return json.loads(spotter("checkpoints", "--json", name).stdout)["Saves"]


@pytest.mark.parametrize(
    ("framework", "variant", "fatal_save", "death"),
    [
        ("lightning", "copy", 3, "SIGXFSZ"),
        ("lightning", "link", 3, "SIGKILL"),
        ("trainer", "rotating", 3, "SIGXFSZ"),
        ("dcp", "reused", 3, "SIGXFSZ"),
        ("dcp", "numbered", 3, "SIGXFSZ"),
        ("keras", "backup", 3, "SIGXFSZ"),
        ("keras", "checkpoint", 3, "SIGXFSZ"),
        ("accelerate", "numbered", 1, "SIGKILL"),
        ("accelerate", "reused", 2, "SIGKILL"),
        ("fsdp", "sharded", 1, "SIGKILL"),
        ("fsdp", "sharded", 2, "SIGKILL"),
        ("orbax", "async", 1, "SIGXFSZ"),
        ("orbax", "async", 2, "SIGXFSZ"),
        ("xgboost", "ubj", 1, "SIGXFSZ"),
        ("xgboost", "ubj", 2, "SIGXFSZ"),
    ],
)
def test_a_job_killed_in_mid_save_ends_with_the_same_weights(
    spotter, framework, variant, fatal_save, death
):
    command = [JOBS / f"{framework}_job.py", variant, fatal_save]
    env = environment(spotter, framework)
    result = spotter("run", "--name", "a", "--retries", 1, *command, env=env, timeout=280)
    assert death in result.stderr
    assert spotter.describe("a")["Spotter"]["Attempt"] == 2
    assert report(result) == {
        "began_empty": fatal_save == 1,
        "resumed": fatal_save - 1,
        "same_weights": True,
    }, result.stderr


def test_a_diverged_trainer_resumes_from_its_last_finite_save(spotter):
    env = environment(spotter, "trainer")
    script = JOBS / "diverging_job.py"
    result = spotter("run", "--name", "a", "-p", "lr=1e30", script, env=env, timeout=200)
    assert report(result) == {"found": [], "resumed": 0, "finite": False}
    assert "the script saves in /opt/ml/code/trainer_output," in result.stderr
    assert "NaN" in result.stderr

    # Five saves were NaN, so neither Trainer's last two nor the mirror's last three are of use.
    listed = saves(spotter, "a")
    (safe,) = [save for save in listed if save["Safe"]]
    later = [save for save in listed if save["Number"] > safe["Number"]]
    assert safe["State"] == "whole"
    assert {save["State"] for save in later} == {"nan"}
    assert later[0]["Number"] >= safe["Number"] + 5

    result = spotter("resume", "--name", "b", "-p", "lr=0.001", "a", env=env, timeout=200)
    found = ["checkpoint-2", "checkpoint-4"]
    assert report(result) == {"found": found, "resumed": 4, "finite": True}, result.stderr
    newest = saves(spotter, "b")[0]
    assert (newest["State"], newest["Safe"], newest["Job"]) == ("whole", True, "b")
