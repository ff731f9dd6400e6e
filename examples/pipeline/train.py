"""Fits a classifier. The default functions serve it, so it needs no model_fn."""

import os

import joblib
import numpy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

rows = numpy.load(os.environ["SM_CHANNEL_DATA"] + "/train.npy")
features, species = rows[:, :-1], rows[:, -1].astype(int)
model = LogisticRegression(C=float(os.environ["SM_HP_C"]), max_iter=1000).fit(features, species)
print(f"loss={log_loss(species, model.predict_proba(features))}")
joblib.dump(model, os.environ["SM_MODEL_DIR"] + "/model.joblib")
