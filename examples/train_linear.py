"""Train linear classifiers on scikit-learn's bundled data, and plot three lessons.

python examples/train_linear.py docs/linear.png
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import fusedloss as fl

PIXELS, DIGITS = load_digits(return_X_y=True)
X, X_TEST, Y, Y_TEST = train_test_split(PIXELS / 16, DIGITS, random_state=0)


def loss_beside_accuracy(axes: Axes) -> None:
    """The loss is smooth, and goes on falling after the accuracy has levelled off."""
    risk = fl.LinearRisk(X, Y, fl.SoftmaxCrossEntropy(), penalty=fl.Penalty(l2=1e-4))
    path = [np.zeros(risk.size)]
    result = fl.gradient_descent(risk, max_iter=20, callback=path.append)
    accuracy = [fl.accuracy(risk.predict(theta, X_TEST), Y_TEST) for theta in path]
    for step in (0, 1, 2, 5, 10, 20):
        print(f"step {step:2}: loss {result.history[step]:.3f}, accuracy {accuracy[step]:.1%}")
    axes.plot(result.history, label="training loss")
    axes.plot(accuracy, label="test accuracy")
    axes.set(title="Softmax classifier on digits", xlabel="step")


def l1_makes_zeros(axes: Axes) -> None:
    """A stronger L1 penalty sets more weights to exactly 0, long before accuracy suffers."""
    strengths = np.geomspace(1e-4, 1e-1, 7)
    zeros, accuracy = [], []
    for l1 in strengths:
        risk = fl.LinearRisk(X, Y, fl.SoftmaxCrossEntropy(), penalty=fl.Penalty(l1=l1))
        theta = fl.gradient_descent(risk).x
        zeros.append(np.mean(risk.split(theta)[0] == 0))
        accuracy.append(fl.accuracy(risk.predict(theta, X_TEST), Y_TEST))
        print(f"l1 {l1:.4f}: {zeros[-1]:.0%} of the weights are 0, accuracy {accuracy[-1]:.1%}")
    axes.semilogx(strengths, zeros, "o-", label="share of weights at 0")
    axes.semilogx(strengths, accuracy, "o-", label="test accuracy")
    axes.set(title="L1 makes weights zero", xlabel="l1")


def confidently_wrong_start(axes: Axes) -> None:
    """A saturated sigmoid passes no gradient to MSE, while the logistic loss undoes it."""
    features, benign = load_breast_cancer(return_X_y=True)
    features = scale(features)
    ridge = fl.LinearRisk(features, benign, fl.Logistic(), penalty=fl.Penalty(l2=1e-2))
    wrong = -4 * fl.gradient_descent(ridge).x
    for label, loss in {"logistic": fl.Logistic(), "MSE of a sigmoid": fl.SigmoidMSE()}.items():
        risk = fl.LinearRisk(features, benign, loss)
        path = [wrong]
        fl.gradient_descent(risk, wrong, step=1.0, max_iter=100, callback=path.append)
        accuracy = [fl.accuracy(risk.predict(t, features), benign, threshold=0) for t in path]
        print(f"{label}: accuracy {accuracy[0]:.1%} at the start, {accuracy[-1]:.1%} at the end")
        axes.plot(accuracy, label=label)
    axes.set(title="A confidently wrong start", xlabel="step", ylabel="training accuracy")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train linear classifiers and plot the results.")
    parser.add_argument("plot", nargs="?", default="linear.png", help="the picture to write")
    plot = parser.parse_args().plot
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    lessons = (loss_beside_accuracy, l1_makes_zeros, confidently_wrong_start)
    for lesson, axes in zip(lessons, panels, strict=True):
        lesson(axes)
        axes.legend()
        axes.grid(alpha=0.3)
    figure.savefig(plot, dpi=100)
    print(f"wrote {plot}")


if __name__ == "__main__":
    main()
