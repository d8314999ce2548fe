"""Draw the losses and their gradients for docs/losses.md. Run `python tools/loss_curves.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fusedloss as fl

PICTURE = Path(__file__).parents[1] / "docs" / "loss_curves.png"
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"]
SCORES = np.linspace(-4, 4, 801)

# A column of the picture: its title, the label and values of its x axis, the target, the losses.
# Where a prediction is a row, its last entry varies.
COLUMNS: list[tuple[str, str, np.ndarray, np.ndarray | int, dict[str, fl.Loss]]] = [
    (
        "Regression",
        "prediction − target",
        SCORES,
        0,
        {
            "MSE": fl.MSE(),
            "MAE": fl.MAE(),
            "Huber": fl.Huber(),
            "PseudoHuber": fl.PseudoHuber(),
            "LogCosh": fl.LogCosh(),
        },
    ),
    (
        "Asymmetric, at 0.9",
        "prediction − target",
        SCORES,
        0,
        {"Pinball": fl.Pinball(quantile=0.9), "Expectile": fl.Expectile(level=0.9)},
    ),
    (
        "Relative, target 2",
        "prediction",
        np.linspace(-0.9, 8, 891),
        2,
        {"MAPE": fl.MAPE(), "MSLE": fl.MSLE()},
    ),
    (
        "Tweedie, target 2",
        "log of the predicted mean",
        SCORES,
        2,
        {f"power {power:g}": fl.Tweedie(power=power) for power in (1, 1.5, 2, 3)},
    ),
    (
        "A spread, |μ − target| = 1",
        "log σ",
        np.stack([np.ones_like(SCORES), SCORES], axis=1),
        0,
        {"GaussianNLL": fl.GaussianNLL()},
    ),
    (
        "Logits, label 1",
        "logit",
        SCORES,
        1,
        {
            "Logistic": fl.Logistic(),
            "SigmoidFocal": fl.SigmoidFocal(),
            "SigmoidMSE": fl.SigmoidMSE(),
            "Hinge": fl.Hinge(),
            "Hinge, squared": fl.Hinge(squared=True),
        },
    ),
    (
        "Probabilities, two classes",
        "probability of the true class",
        np.stack([1 - (p := np.linspace(0.002, 1, 500)), p], axis=1),
        1,
        {"LogLoss": fl.LogLoss(), "Brier": fl.Brier()},
    ),
    (
        "Two classes, teacher (0, 2)",
        "second logit, the first being 0",
        np.stack([np.zeros_like(SCORES), SCORES], axis=1),
        np.tile([0, 2], (len(SCORES), 1)),
        {
            "SoftmaxKL": fl.SoftmaxKL(),
            "SoftmaxKL, reverse": fl.SoftmaxKL(reverse=True),
            "SoftmaxJS": fl.SoftmaxJS(),
        },
    ),
]


def main() -> None:
    figure = Figure(figsize=(12, 10), dpi=100, layout="constrained")
    bands = [band.subplots(2, 4, sharex="col", sharey="row") for band in figure.subfigures(2)]
    panels = np.hstack(bands)
    for (top, bottom), (title, x_label, x, target, losses) in zip(panels.T, COLUMNS, strict=True):
        for (label, loss), colour in zip(losses.items(), COLOURS, strict=False):
            value, grad = loss.value_and_grad(x, target, reduction="none")
            along, slope = (a.reshape(len(x), -1)[:, -1] for a in (x, grad))
            top.plot(along, value, color=colour)
            bottom.plot(along, slope, color=colour, label=label)
        top.set(title=title, ylim=(-0.1, 5.5))
        bottom.legend(loc="upper left", fontsize="small", frameon=False)
        bottom.set(xlabel=x_label, ylim=(-3, 3))
    for band in bands:
        band[0, 0].set_ylabel("loss")
        band[1, 0].set_ylabel("gradient")
    for panel in panels.flat:
        panel.grid(color="0.92")
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(PICTURE)


if __name__ == "__main__":
    main()
