"""Jobs of two hosts that are expected to fail."""

from stalls import WITH_PACKAGES

TWO = ["--hosts", 2]

BRIEF = ["--stop-grace", 1]


def failure(spotter, script, *options, env=WITH_PACKAGES):
    result = spotter("run", "--name", "job", *TWO, *options, script, env=env, code=None)
    job = spotter.describe("job")
    assert job["TrainingJobStatus"] == "Failed", result.stdout + result.stderr
    return job["FailureReason"].removeprefix("AlgorithmError: "), job["Spotter"]["Diagnosis"]
