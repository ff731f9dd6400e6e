"""Counts the rows of its input, and then ends as --then says."""

import argparse
import os
import signal
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--then", choices=["finish", "fail", "wait"])
args = parser.parse_args()

rows = Path(os.environ["SM_CHANNEL_TRAINING"], "points.csv").read_text().split()
print(f"counted {len(rows)} rows", flush=True)
Path(os.environ["SM_MODEL_DIR"], "rows.txt").write_text(str(len(rows)))
if args.then == "fail":
    raise ValueError("the labels do not match the rows")
if args.then == "wait":
    signal.pause()
