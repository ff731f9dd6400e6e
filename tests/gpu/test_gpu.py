"""`make test-gpu`: the static binary on a machine with one NVIDIA GPU, PyTorch and no network.

It uses only unittest, so that nothing has to be installed. With DEVICE=cpu it rehearses the same
jobs without a GPU, which tests these tests and nothing about GPUs.
"""

import csv
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import BINARY, Spotter, untar, wait_until

PROGRAMS = Path(__file__).with_name("programs")
DEVICE = os.environ.get("DEVICE") or "cuda"
INHERITED = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "PYTHONPATH", "CONDA_PREFIX")
TRAINER_NEEDS = ("transformers", "accelerate")
TORCHRUN = ("--launcher", "torchrun", "--procs-per-host", 1)
DEADLINE_S = 300


def setUpModule():
    if not BINARY.exists():
        raise RuntimeError(f"there is no {BINARY}; run `make dist` on Debian, and copy it here")
    check = f"import torch; torch.ones(1, device={DEVICE!r})"
    result = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"PyTorch in {sys.executable} cannot use {DEVICE}:\n{result.stderr}")


class OnOneGpu(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="spotter-gpu-")
        self.addCleanup(folder.cleanup)
        self.spotter = Spotter(Path(folder.name))
        self.addCleanup(self.spotter.close)
        self.spotter.env |= {name: os.environ[name] for name in INHERITED if name in os.environ}
        self.spotter.env |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or str(Path.home() / ".local"),
            "HF_HUB_OFFLINE": "1",
            "DEVICE": DEVICE,
        }

    def run_job(self, program, *options, name="a", code=0):
        gpus = 1 if DEVICE == "cuda" else 0
        arguments = ["run", "--name", name, "--gpus", gpus, *options, PROGRAMS / program]
        return self.spotter(*arguments, code=code, timeout=DEADLINE_S)

    def ours(self):
        return self.spotter.describe("a")["Spotter"]

    def model(self, name):
        return json.loads(untar(self.spotter.stored(name, "output/model.tar.gz"))["result.json"])

    def kill_and_resume(self, program):
        self.run_job(program, name="unbroken")
        self.run_job(program, "-d", "--save-gap", "1s", "-e", "PAUSE=1")
        self.wait_for("paused")
        wait_until(lambda: self.ours()["Mirror"]["SafeSave"], "a safe save", DEADLINE_S)
        (script,) = [pid for pid, argv in self.spotter.processes().items() if program in argv]
        os.kill(script, signal.SIGKILL)
        self.spotter("wait", "a", code=137)
        self.spotter("resume", "-e", "PAUSE=", "a", timeout=DEADLINE_S)
        resumed, unbroken = self.model("a-resumed"), self.model("unbroken")
        self.assertEqual((unbroken["began"], resumed["began"]), (0, 4))
        self.assertEqual(resumed["device"], DEVICE)
        self.assertAlmostEqual(resumed["sum"] / unbroken["sum"], 1, places=4)

    def wait_for(self, text):
        def printed():
            ended = self.ours()["ExitCode"] is not None
            logs = self.spotter("logs", "a")
            self.assertTrue(text in logs.stdout or not ended, logs.stdout + logs.stderr)
            return text in logs.stdout

        wait_until(printed, f"the job to print {text}", DEADLINE_S)

    @unittest.skipUnless(
        all(map(importlib.util.find_spec, TRAINER_NEEDS)), f"needs {TRAINER_NEEDS}"
    )
    def test_a_trainer_job_is_killed_and_resumed(self):
        self.kill_and_resume("trainer.py")

    def test_a_plain_loop_is_killed_and_resumed(self):
        self.kill_and_resume("loop.py")

    def test_running_out_of_memory_is_the_reason(self):
        self.run_job("out_of_memory.py", code=1)
        reason = self.spotter.describe("a")["FailureReason"]
        self.assertIn("CUDA out of memory" if DEVICE == "cuda" else "allocate memory", reason)
        self.assertIn("out_of_memory.py:", reason)

    def test_a_kernel_that_spins_for_ever_is_a_stall_and_can_be_stopped(self):
        self.run_job("spin.py", "-d", "--stall-after", "10s")
        self.wait_for("spinning")
        wait_until(
            lambda: "wait_for_device" in json.dumps(self.ours()["Stall"]),
            "a stall at the line that waits",
            DEADLINE_S,
        )
        self.spotter("stop", "--now", "a")
        self.assertEqual(self.spotter.describe("a")["TrainingJobStatus"], "Stopped")
        self.assertIn("sum 1.0", self.run_job("reduce.py", *TORCHRUN, name="next").stdout)

    def test_nccl_starts_on_the_gpu_that_the_job_was_given(self):
        output = self.run_job("reduce.py", *TORCHRUN).stdout
        self.assertIn("sum 1.0", output)
        if DEVICE == "cuda":
            self.assertRegex(output, r"backend nccl on (GPU|MIG)-[^,\s]+\n")

    def test_the_gpus_use_is_recorded(self):
        def is_busy():
            rows = self.spotter("metrics", "--csv", "a", code=None).stdout.splitlines()
            points = csv.DictReader(rows)
            return wanted <= {point["Metric"] for point in points if float(point["Value"]) > 0}

        wanted = {"GPUUtilization", "GPUMemoryUtilization"}
        if DEVICE != "cuda":
            wanted = {"CPUUtilization"}
        self.run_job("busy.py", "-d")
        self.wait_for("working")
        wait_until(is_busy, " and ".join(wanted), DEADLINE_S)
        self.spotter("stop", "--now", "a")


if __name__ == "__main__":
    unittest.main(verbosity=2)
