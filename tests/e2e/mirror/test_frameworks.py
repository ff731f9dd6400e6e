"""Real frameworks die in the middle of their third save, and must resume from the second."""

import json

import pytest
from harness import PROGRAMS, TOOLS

JOBS = PROGRAMS / "frameworks"


@pytest.mark.full
@pytest.mark.parametrize(
    ("framework", "variant"),
    [
        ("lightning", "copy"),
        ("lightning", "link"),
        ("trainer", "rotating"),
        ("dcp", "reused"),
        ("dcp", "numbered"),
        ("keras", "backup"),
        ("keras", "checkpoint"),
    ],
)
def test_a_job_killed_in_mid_save_ends_with_the_same_weights(spotter, framework, variant):
    env = {
        "PATH": f"{TOOLS}/{'keras' if framework == 'keras' else 'torch'}/bin:/usr/bin:/bin",
        "STORED_CHECKPOINTS": str(spotter.stored("a", "checkpoints")),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    script = JOBS / f"{framework}_job.py"
    result = spotter("run", "--name", "a", "--retries", 1, script, variant, env=env, timeout=280)
    assert ("SIGKILL" if variant == "link" else "SIGXFSZ") in result.stderr
    assert spotter.describe("a")["Spotter"]["Attempt"] == 2
    assert json.loads(result.stdout.splitlines()[-1]) == {"resumed": 2, "same_weights": True}
