"""Fits y = 2x with Keras, as SageMaker's TensorFlow examples are written."""

import argparse
import os

import keras
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--model_dir")
args = parser.parse_args()


def load(channel):
    points = np.loadtxt(f"{os.environ[channel]}/points.csv", delimiter=",")
    return points[:, :1], points[:, 1:]


model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile(optimizer="sgd", loss="mse")
model.fit(
    *load("SM_CHANNEL_TRAIN"),
    validation_data=load("SM_CHANNEL_VALIDATION"),
    epochs=args.epochs,
    callbacks=[keras.callbacks.ModelCheckpoint("/opt/ml/checkpoints/epoch-{epoch}.keras")],
)
model.save(f"{os.environ['SM_MODEL_DIR']}/model.keras")
