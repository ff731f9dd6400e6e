"""Splits Fisher's irises into a part to learn from and a part to be judged on."""

import numpy
from sklearn.datasets import load_iris

rows = numpy.column_stack(load_iris(return_X_y=True))
numpy.save("/opt/ml/processing/data/train.npy", rows[0::2])
numpy.save("/opt/ml/processing/data/test.npy", rows[1::2])
