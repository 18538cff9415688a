"""More of the table: the functions behind the layers, and the losses."""

import numpy as np
import torch
from torch.nn import functional as F

from tests.full.pytorch_table import CUBE, TIES, X, alike, between, case, integers, normal


def fixed(values):
    return lambda random: np.array(values)


def chances(*shape):
    return lambda random: np.moveaxis(random.dirichlet(np.ones(shape[1]), shape[::2]), -1, 1)


for name in ["relu6", "leaky_relu", "hardswish", "softplus", "mish"]:
    alike(name, [between(-9, 9)])
    alike(name, TIES)
alike("relu6", [fixed([0.0, 6.0])])
alike("hardswish", [fixed([-3.0, 3.0])])
alike("leaky_relu", X, 0.2)
alike("softplus", X, 2.5)
alike("embedding", [integers(0, 5, 3, 19), normal(5, 4)])
alike("embedding", [integers(0, 5, 19), normal(5, 4)], -2)

case("rms_norm", CUBE, lambda x: F.rms_norm(x, [19]))
case(
    "rms_norm",
    [*CUBE, normal(4, 19)],
    lambda x, w: F.rms_norm(x, [4, 19], w, 0.1),
    lambda f, x, w: f(x, w, 0.1),
)
alike("group_norm", CUBE, 4)
case(
    "group_norm",
    [*CUBE, normal(4), normal(4)],
    lambda x, w, b: F.group_norm(x, 2, w, b),
    lambda f, x, w, b: f(x, 2, w, b),
)
alike("batch_norm", CUBE, None, None, training=True)
case(
    "batch_norm",
    [*CUBE, normal(4), normal(4)],
    lambda x, w, b: F.batch_norm(x, torch.arange(4).to(x), torch.arange(1, 5).to(x), w, b),
    lambda f, x, w, b: f(x, [0, 1, 2, 3], [1, 2, 3, 4], w, b, training=False),
)

WEIGHTS = [0.5, 2.0, 0.0, 1.25]
LABELS = integers(0, 4, 3, 19)


def weighted(name, inputs, option, values, **options):
    """PyTorch has no gradient for a loss's weights, so they are no input."""
    theirs = getattr(F, name)
    case(
        name,
        inputs,
        lambda x, y: theirs(x, y, **{option: torch.tensor(values).to(x)}, **options),
        lambda f, x, y: f(x, y, **{option: values}, **options),
    )


for reduction in "mean", "sum", "none":
    for name in "mse_loss", "l1_loss", "huber_loss":
        alike(name, X + X, reduction=reduction)
    alike("binary_cross_entropy_with_logits", [*X, between(0, 1)], reduction=reduction)
    alike("nll_loss", [*CUBE, LABELS], reduction=reduction)
    alike("cross_entropy", [*CUBE, chances(3, 4, 19)], reduction=reduction)
    options = {"reduction": reduction, "ignore_index": 1}
    weighted("nll_loss", [*CUBE, LABELS], "weight", WEIGHTS, **options)
    weighted("cross_entropy", [*CUBE, LABELS], "weight", WEIGHTS, **options, label_smoothing=0.2)
for name in "l1_loss", "huber_loss":
    alike(name, TIES + TIES)
alike("huber_loss", X + X, delta=0.3)
alike("cross_entropy", [*CUBE, integers(-1, 4, 3, 19)], ignore_index=-1)
alike("cross_entropy", [normal(7), integers(0, 7)], label_smoothing=0.1)
weighted("cross_entropy", [*CUBE, chances(3, 4, 19)], "weight", WEIGHTS, label_smoothing=0.1)
for option in "weight", "pos_weight":
    weighted(
        "binary_cross_entropy_with_logits",
        [*TIES, between(0, 1)],
        option,
        [at / 4 for at in range(19)],
    )
for reduction in "batchmean", "sum", "none":
    alike("kl_div", [*CUBE, chances(3, 4, 19)], reduction=reduction)
alike("kl_div", X + X, reduction="batchmean", log_target=True)
