"""What the tests of stalls share. A script marks the line where it will be stuck with `# here`."""

from harness import TOOLS, write

WITH_PACKAGES = {"PATH": f"{TOOLS}/test/bin:/usr/bin:/bin"}
LIMIT_S = 1.5
FAIL = ["--stall-after", LIMIT_S, "--on-stall", "fail"]


def unknown_python(spotter):
    """Variables that make a Python pass for 3.99, whose frames Spotter cannot read."""
    text = """
        import ctypes, mmap
        version = ctypes.c_ulong.in_dll(ctypes.pythonapi, "Py_Version")
        page = ctypes.c_void_p(ctypes.addressof(version) & -mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, 7) == 0
        version.value = 0x036300F0
    """
    return {"PYTHONPATH": str(write(spotter.folder / "future/sitecustomize.py", text).parent)}


def marked_line(script):
    lines = script.read_text().splitlines()
    (number,) = [i for i, line in enumerate(lines, 1) if line.endswith("# here")]
    return number


def caught(spotter, script, *options, env=WITH_PACKAGES):
    """Runs a job that must be ended for a stall in time. Returns its reason, report and stderr."""
    result = spotter("run", "--name", "job", *FAIL, *options, script, env=env, code=None)
    job = spotter.describe("job")
    assert result.returncode != 0 and job["TrainingJobStatus"] == "Failed", result.stderr
    stall = job["Spotter"]["Stall"]
    assert stall, result.stderr
    assert stall["LimitSeconds"] == LIMIT_S
    since = stall["LastProgressTime"]
    assert stall["DetectedTime"] - since >= LIMIT_S - 0.01, result.stderr
    assert stall["Time"] - since <= LIMIT_S + 5, result.stderr
    return job["FailureReason"], stall, result.stderr


def ranks(group):
    return sorted(process["Rank"] for process in group["Processes"])
