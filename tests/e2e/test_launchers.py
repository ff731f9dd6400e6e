"""The real torchrun and the real TensorFlow."""

import json
import os
import signal

import pytest
from harness import ROOT, untar
from ranks import ends, make_hosts, on_path

pytestmark = pytest.mark.full


def test_signals_and_a_long_save_under_torchrun(spotter):
    script = """
        import os, signal, sys, time
        def save(*_):
            os.write(1, b"saving\\n")
            while not os.path.exists("go"):
                time.sleep(0.02)
            sys.exit(0)
        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"warned\\n"))
        if os.environ["RANK"] == "0":
            signal.signal(signal.SIGTERM, save)
        print("ready")
        while True:
            signal.pause()
    """
    (host,) = make_hosts(spotter, 1, "torch_distributed", script, on_path("torch"), procs=2)
    # torchrun's own patience, which is 30 s unless set: had it been started, it would end the save.
    host.launch({"SPOTTER_STOP_GRACE": "120s", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "0"})
    host.wait_for("ready", 2)
    host.child.send_signal(signal.SIGUSR1)
    host.wait_for("warned", 2)
    host.child.terminate()
    host.wait_for("killed by SIGTERM")
    host.tell("go")
    host.finish()
    assert "closing signal" not in host.errors
    assert ends(host.errors)[0] == "exited with code 0, after it was asked to stop"
