"""Writes the best model's accuracy where the pipeline's condition reads it."""

import json
import shutil
from pathlib import Path

import joblib
import numpy

WORK = Path("/opt/ml/processing")

shutil.unpack_archive(WORK / "model/model.tar.gz", WORK / "model")
rows = numpy.load(WORK / "data/test.npy")
accuracy = joblib.load(WORK / "model/model.joblib").score(rows[:, :-1], rows[:, -1])
(WORK / "report/report.json").write_text(json.dumps({"accuracy": accuracy}))
