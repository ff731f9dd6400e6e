"""The functions on which searches are compared. Lower is better in all.

DEVELOPMENT has those that were used to choose the search's constants. HELD_OUT has those that were
not: never tune the search to them.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Range:
    low: float = 0
    high: float = 1
    log: bool = False
    whole: bool = False
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Function:
    name: str
    ranges: dict[str, Range]
    loss: Callable[[Values], float]
    least: float | None = None  # unknown for a real model, where the best value seen stands in


def box(dims: int, low: float, high: float) -> dict[str, Range]:
    return {f"x{dim}": Range(low, high) for dim in range(dims)}


def vector(values: Values) -> Any:
    return np.array([values[f"x{dim}"] for dim in range(len(values))])


def branin(values: Values) -> float:
    x, y = vector(values)
    ridge = y - 5.1 / (4 * math.pi**2) * x * x + 5 / math.pi * x - 6
    return float(ridge**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10)


HARTMANN_WIDTHS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(values: Values) -> float:
    distances = (HARTMANN_WIDTHS * (vector(values) - HARTMANN_CENTRES) ** 2).sum(axis=1)
    return -float(np.array([1, 1.2, 3, 3.2]) @ np.exp(-distances))


def mixed(values: Values) -> float:
    """Made up to be like a network's loss: its parameters interact, and a high rate diverges."""
    rate = math.log10(values["rate"]) - {"adam": -3, "sgd": -1.5, "lion": -4}[values["optimiser"]]
    rate += 0.15 * (values["depth"] - 4)
    if rate > 1.5:
        return 2.3
    decay = math.log10(values["decay"]) + 4 + 2 * (values["dropout"] - 0.2)
    size = (values["depth"] - 4) ** 2 / 100 + math.log2(values["width"] / 128) ** 2 / 80
    kind = {"adam": 0, "sgd": 0.06, "lion": 0.03}[values["optimiser"]]
    kind += {"gelu": 0, "relu": 0.01, "tanh": 0.02 * values["depth"]}[values["activation"]]
    shape = 0.25 * rate**2 + 0.015 * decay**2 + 0.5 * (values["dropout"] - 0.2) ** 2
    return float(0.2 + math.tanh(shape + size + kind))


def rosenbrock(values: Values) -> float:
    x = vector(values)
    return float((100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())


def ackley(values: Values) -> float:
    x = vector(values)
    waves = np.exp(np.cos(2 * math.pi * x).mean())
    return float(20 + math.e - 20 * np.exp(-0.2 * np.sqrt((x * x).mean())) - waves)


def styblinski_tang(values: Values) -> float:
    x = vector(values)
    return float((x**4 - 16 * x * x + 5 * x).sum() / 2)


@cache
def split(name: str, training: int) -> tuple[Any, Any, Any, Any]:
    """One of scikit-learn's own data sets, scaled, as a part to train on and a part to judge by."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = StandardScaler().fit_transform(x)[order].astype(np.float32), y[order]
    return x[:training], y[:training], x[training:], y[training:]


def network_epochs(values: Values, epochs: int) -> Iterator[float]:
    """Trains a network with one hidden layer on the digits, and gives each validation loss."""
    x, y, test_x, test_y = split("digits", 1200)
    random = np.random.default_rng(0)
    shapes = [(x.shape[1], values["width"]), (values["width"], 10)]
    layers = [
        (values["scale"] * random.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32)
        for shape in shapes
    ]
    speeds = [np.zeros_like(layer) for layer in layers]

    def forward(batch: Any) -> tuple[Any, Any]:
        sums = batch @ layers[0]
        hidden = np.maximum(sums, 0) if values["activation"] == "relu" else np.tanh(sums)
        scores = hidden @ layers[1]
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return hidden, odds / odds.sum(axis=1, keepdims=True)

    for _ in range(epochs):
        with np.errstate(all="ignore"):
            for start in range(0, len(y), values["batch"]):
                batch, labels = (part[start : start + values["batch"]] for part in (x, y))
                hidden, errors = forward(batch)
                errors[np.arange(len(labels)), labels] -= 1
                slope = hidden > 0 if values["activation"] == "relu" else 1 - hidden * hidden
                gradients = [batch.T @ (errors @ layers[1].T * slope), hidden.T @ errors]
                for layer, speed, gradient in zip(layers, speeds, gradients, strict=True):
                    speed *= values["momentum"]
                    speed += gradient / len(labels) + values["decay"] * layer
                    layer -= values["rate"] * speed
            chances = forward(test_x)[1][np.arange(len(test_y)), test_y]
            loss = -float(np.log(np.maximum(chances, 1e-30)).mean())
        yield loss


def network(values: Values) -> float:
    return list(network_epochs(values, 5))[-1]


def support_vectors(values: Values) -> float:
    """The squared error of a support vector regression on the diabetes data."""
    x, y, test_x, test_y = split("diabetes", 250)
    with warnings.catch_warnings(action="ignore"):
        model = SVR(**values, max_iter=3000).fit(x, (y - y.mean()) / y.std())
    return float(((model.predict(test_x) - (test_y - y.mean()) / y.std()) ** 2).mean())


NETWORK = Function(
    "A network on the digits",
    {
        "rate": Range(1e-4, 3, log=True),
        "decay": Range(1e-6, 1e-1, log=True),
        "momentum": Range(0, 0.99),
        "scale": Range(0.03, 10, log=True),
        "width": Range(8, 96, log=True, whole=True),
        "batch": Range(40, 400, log=True, whole=True),
        "activation": Range(choices=("relu", "tanh")),
    },
    network,
)

DEVELOPMENT = [
    Function("Branin", {"x0": Range(-5, 10), "x1": Range(0, 15)}, branin, 0.39788735772973816),
    Function("Hartmann-6", box(6, 0, 1), hartmann, -3.3223680114155147),
    Function(
        "Mixed",
        {
            "rate": Range(1e-6, 1, log=True),
            "decay": Range(1e-7, 1e-1, log=True),
            "dropout": Range(0, 0.7),
            "depth": Range(1, 10, whole=True),
            "width": Range(16, 1024, log=True, whole=True),
            "optimiser": Range(choices=("adam", "sgd", "lion")),
            "activation": Range(choices=("relu", "gelu", "tanh")),
        },
        mixed,
        0.2,
    ),
    NETWORK,
]

HELD_OUT = [
    Function("Rosenbrock-4", box(4, -2, 3), rosenbrock, 0),
    Function("Ackley-5", box(5, -10, 22), ackley, 0),
    Function("Styblinski-Tang-4", box(4, -5, 5), styblinski_tang, 4 * -39.16616570377142),
    Function(
        "Support vectors on the diabetes data",
        {
            "C": Range(1e-2, 1e3, log=True),
            "gamma": Range(1e-4, 3, log=True),
            "epsilon": Range(1e-2, 2, log=True),
            "coef0": Range(-1, 1),
            "degree": Range(1, 4, whole=True),
            "kernel": Range(choices=("rbf", "poly", "sigmoid")),
        },
        support_vectors,
    ),
]
