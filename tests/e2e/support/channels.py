"""Requests with input channels, for scripts that read them."""

import json

from harness import write

PRELUDE = """
import os, signal, sys, time
os.chdir("/opt/ml/input/data")
def fifo(name):
    while not os.path.exists(name):
        time.sleep(0.01)
    return open(name, "rb")
def keep(name, data):
    with open(f"/opt/ml/model/{name}", "wb") as file:
        file.write(data)
"""


def channel(name, uri, mode="Pipe", kind="S3Prefix", attributes=None, **settings):
    source = {"S3Uri": str(uri), "S3DataType": kind}
    if attributes:
        source["AttributeNames"] = attributes
    return {
        "ChannelName": name,
        "InputMode": mode,
        "DataSource": {"S3DataSource": source},
    } | settings


def job(spotter, script, *channels):
    """The arguments that run `script`. What it keeps is stored unpacked."""
    spotter.script(PRELUDE + spotter.script(script).read_text())
    request = {
        "TrainingJobName": "a",
        "HyperParameters": {"sagemaker_program": "train.py"},
        "InputDataConfig": channels,
        "OutputDataConfig": {"CompressionType": "NONE"},
    }
    path = write(spotter.folder / "job.json", json.dumps(request))
    return ["run", "--source-dir", ".", "--job", path]
