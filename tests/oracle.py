"""Exact losses and derivatives from mpmath, and the error of a result against them.

A formula returns three lists of terms: for the value, the gradient and the Hessian. Their sum is
the exact result, and the sum of their magnitudes is what an error is relative to, so a list has
more than one term only where the accuracy bounds make allowance for cancellation.
"""

from typing import NamedTuple

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.prec = 200

ALWAYS_ALLOWED = {np.dtype("float32"): 1e-30, np.dtype("float64"): 1e-290}


class Exact(NamedTuple):
    """Exact results as the sum of two doubles, and the size that their errors are relative to."""

    high: np.ndarray
    low: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, term_lists):
        return cls(*np.array([_summed(terms) for terms in term_lists]).T)

    def map(self, function):
        return Exact(*map(function, self))

    def errors(self, result, dtype=None):
        """Each element's error in epsilons of `dtype`: 0 if negligible, inf for a NaN."""
        dtype = np.dtype(dtype or result.dtype)
        result, info = np.asarray(result, np.float64), np.finfo(dtype)
        assert result.shape == self.high.shape
        with np.errstate(all="ignore"):
            distance = np.abs(result - self.high - self.low)
            errors = np.fmin(distance / self.scale / float(info.eps), np.inf)
        overflowed = (np.abs(self.high) > info.max) & (result == np.copysign(np.inf, self.high))
        return np.where(overflowed | (distance <= ALWAYS_ALLOWED[dtype]), 0.0, errors)


def _summed(terms):
    total = mp.fsum(terms)
    high = float(total)
    low = float(total - high) if np.isfinite(high) else 0.0
    return high, low, abs(high) if len(terms) < 2 else float(mp.fsum(terms, absolute=True))


def elementwise(formula, z, y, **options):
    """The exact value, gradient and Hessian of each element of two flat arrays."""
    columns = [z, y, *(np.broadcast_to(value, len(z)) for value in options.values())]
    results = [
        formula(a, b, **dict(zip(options, own, strict=True)))
        for a, b, *own in zip(*(map(_number, column) for column in columns), strict=True)
    ]
    return tuple(Exact.of(part) for part in zip(*results, strict=True))


def rows(formula, z, t, **options):
    """The same for a matrix of rows and a dense target. Equal columns are worked out once."""
    per_class = {name: value for name, value in options.items() if np.ndim(value)}
    shared = {name: _number(value) for name, value in options.items() if name not in per_class}
    results = []
    for z_row, t_row in zip(z, t, strict=True):
        first, group, counts = _equal_columns(z_row, t_row, *per_class.values())
        own = {name: [_number(x) for x in value[first]] for name, value in per_class.items()}
        row = Row([_number(x) for x in z_row[first]], counts.tolist())
        value, *per_column = formula(row, [_number(x) for x in t_row[first]], **shared, **own)
        spread = [np.array(Exact.of(part))[:, group] for part in per_column]
        results.append([_summed(value), *spread])
    return tuple(Exact(*np.stack(part, axis=1)) for part in zip(*results, strict=True))


def pairs(formula, r, log_sigma):
    """The same for rows of a mean and a spread, given the mean's residual."""
    results = [formula(_number(a), _number(b)) for a, b in zip(r, log_sigma, strict=True)]
    value, *derivatives = zip(*results, strict=True)
    return Exact.of(value), *(Exact(*np.stack([*map(Exact.of, x)], axis=1)) for x in derivatives)


def _number(x):
    return None if x is None else mp.mpf(float(x))


def _equal_columns(z, t, *others):
    """Group equal columns in order of appearance. The hinge's rival stands alone among its ties."""
    is_rival = np.arange(len(z)) == np.argmax(np.where(t == 1, -np.inf, z))
    key = np.zeros(len(z), np.int64)
    for column in (z, t, is_rival, *others):
        key = key * len(distinct := np.unique(column)) + np.searchsorted(distinct, column)
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    return np.unique(first[group], return_inverse=True, return_counts=True)


class Row:
    """The distinct scores of one row, with how often each occurs."""

    def __init__(self, z, counts):
        self.z, self.counts = z, counts
        self.top = z.index(max(z))

    def terms(self, values):
        return [n * x for n, x in zip(self.counts, values, strict=True) if x]

    def total(self, values):
        return mp.fsum(self.terms(values))

    def others(self, values):
        """For each column, the sum over the rest. The top one is added up afresh, for its tail."""
        total = self.total(values)
        sums = [total - x for x in values]
        sums[self.top] = mp.fsum(
            (n - (k == self.top)) * values[k] for k, n in enumerate(self.counts)
        )
        return sums

    def softmax(self, temperature=1):
        """p, 1 − p and log p."""
        shifted = [(x - self.z[self.top]) / temperature for x in self.z]
        exps = [mp.exp(x) for x in shifted]
        others = self.others(exps)
        total, log_total = 1 + others[self.top], mp.log1p(others[self.top])
        return (
            [e / total for e in exps],
            [e / total for e in others],
            [x - log_total for x in shifted],
        )


# Elementwise formulas. Those of a residual get it as `r`, with a target of 0.


def mse(r, _):
    return [r * r], [2 * r], [2]


def mae(r, _):
    return [abs(r)], [mp.sign(r)], []


def huber(r, _, delta=1):
    if abs(r) <= delta:
        return [r * r / 2], [r], [1]
    return [delta * (abs(r) - delta / 2)], [delta * mp.sign(r)], []


def pseudo_huber(r, _, delta=1):
    root = mp.sqrt(1 + (r / delta) ** 2)
    return [r * r / (1 + root)], [r / root], [root**-3]


def pinball(r, _, quantile=0.5):
    slope = 0 if r == 0 else (r > 0) - quantile
    return [slope * r], [slope], []


def expectile(r, _, level=0.5):
    weight = 1 - level if r > 0 else level
    return [weight * r * r], [2 * weight * r], [2 * weight]


def log_cosh(r, _):
    return [mp.log1p(2 * mp.sinh(r / 2) ** 2)], [mp.tanh(r)], [mp.sech(r) ** 2]


def mape(z, y):
    return [abs((z - y) / y)], [mp.sign(z - y) / abs(y)], []


def msle(z, y):
    d = mp.log1p(z) - mp.log1p(y)
    return [d * d], [2 * d / (1 + z)], [2 / (1 + z) ** 2, -2 * d / (1 + z) ** 2]


def tweedie(z, y, power=1.5):
    a, b = 2 - power, 1 - power
    rising, falling = mp.exp(a * z), y * mp.exp(b * z)
    if y == 0:
        value = [rising / a]
    else:
        d = z - mp.log(y)
        value = [sign * y**a * (mp.expm1(k * d) / k if k else d) for sign, k in ((1, a), (-1, b))]
    return value, [rising, -falling], [a * rising, -b * falling]


def _sigmoid(z):
    """p, 1 − p, and minus their logarithms."""
    down, up = mp.exp(-z), mp.exp(z)
    return 1 / (1 + down), 1 / (1 + up), mp.log1p(down), mp.log1p(up)


def logistic(z, y, pos_weight=1, label_smoothing=0):
    p, q, cost_p, cost_q = _sigmoid(z)
    y = y * (1 - label_smoothing) + label_smoothing / 2
    yes, no = pos_weight * y, 1 - y
    return [yes * cost_p + no * cost_q], [no * p, -yes * q], [(yes + no) * p * q]


def sigmoid_focal(z, y, gamma=2, alpha=None):
    p, q, cost_p, cost_q = _sigmoid(z)
    loss, slopes = y * cost_p + (1 - y) * cost_q, [(1 - y) * p, -y * q]
    miss = y * q + (1 - y) * p
    factor = miss**gamma * (1 if alpha is None else y * alpha + (1 - y) * (1 - alpha))
    rate = (1 - 2 * y) * p * q / miss  # of log(miss)
    grad = [gamma * rate * loss, *slopes]
    hess = [gamma * loss * rate * x for x in (gamma * rate, -rate, q, -p)]
    hess += [p * q, *(2 * gamma * rate * slope for slope in slopes)]
    return [factor * loss], [factor * x for x in grad], [factor * x for x in hess]


def sigmoid_mse(z, y):
    p, q, *_ = _sigmoid(z)
    error = [(1 - y) * p, -y * q]
    hess = [2 * (p * q) ** 2, *(2 * e * p * q * x for e in error for x in (q, -p))]
    return [a * b for a in error for b in error], [2 * e * p * q for e in error], hess


def hinge(z, y, squared=False):
    sign = 1 if y == 1 else -1
    shortfall = 1 - sign * z
    if shortfall <= 0:
        return [], [], []
    return ([shortfall**2], [-2 * sign * shortfall], [2]) if squared else ([shortfall], [-sign], [])


def _log_term(p, weight, eps, log_p=None):
    """−weight·log max(p, eps), with its two derivatives."""
    if weight == 0:
        return 0, 0, 0
    if p < eps:
        return -weight * mp.log(eps), 0, 0
    if p == 0:
        return mp.inf, -mp.inf, mp.inf
    return -weight * (log_p or mp.log(p)), -weight / p, weight / p**2


def binary_log_loss(p, y, eps=0):
    yes, no = _log_term(p, y, eps), _log_term(1 - p, 1 - y, eps, mp.log1p(-p))
    return [yes[0] + no[0]], [yes[1], -no[1]], [yes[2] + no[2]]


# Formulas over a class axis.


def _each(option, row):
    """An option that is absent, one number or one a class, as one a class."""
    return option if isinstance(option, list) else [1 if option is None else option] * len(row.z)


def _pulled_back(row, p, q, mass):
    """The gradient of −Σ massₖ·log pₖ. Its terms cancel only if several classes have mass."""
    total, one_hot = row.total(mass), np.dot(row.counts, [a != 0 for a in mass]) == 1
    return [
        [-a * q_k] if one_hot and a else [total * p_k, -a]
        for p_k, q_k, a in zip(p, q, mass, strict=True)
    ]


def softmax_cross_entropy(
    row, t, class_weight=None, label_smoothing=0, temperature=1, softcap=None, z_loss=0
):
    # The scaled logits u, and their first two derivatives. A mask is handed over as −1e60.
    u, slopes, bends = row.z, _each(1 / mp.mpf(temperature), row), _each(0, row)
    if softcap:
        u = [z if z < -1e59 else softcap * mp.tanh(z / softcap) for z in row.z]
        slopes = [mp.sech(z / softcap) ** 2 / temperature for z in row.z]
        bends = [
            -2 * s * mp.tanh(z / softcap) / softcap for z, s in zip(row.z, slopes, strict=True)
        ]
    p, q, log_p = (row := Row(u, row.counts)).softmax(temperature)
    uniform = label_smoothing / sum(row.counts)
    weights = _each(class_weight, row)
    mass = [w * ((1 - label_smoothing) * x + uniform) for w, x in zip(weights, t, strict=True)]
    value = [-row.total([a * x for a, x in zip(mass, log_p, strict=True)])]
    grad, total = _pulled_back(row, p, q, mass), row.total(mass)
    hess = [[total * p_k * q_k] for p_k, q_k in zip(p, q, strict=True)]
    if z_loss:
        if class_weight is not None:
            z_loss *= row.total([w * x for w, x in zip(weights, t, strict=True)])
        log_z = [u[row.top] / temperature, -log_p[row.top]]
        value += [z_loss * a * b for a in log_z for b in log_z]
        for k, (p_k, q_k) in enumerate(zip(p, q, strict=True)):
            grad[k] += [2 * z_loss * p_k * x for x in log_z]
            hess[k] += [2 * z_loss * p_k * x for x in (p_k, q_k * log_z[0], q_k * log_z[1])]
    for k, (slope, bend) in enumerate(zip(slopes, bends, strict=True)):
        hess[k] = [x * slope**2 for x in hess[k]] + [x * bend for x in grad[k] if bend]
        grad[k] = [x * slope for x in grad[k]]
    return value, grad, hess


def softmax_focal(row, t, gamma=2, alpha=None):
    p, q, log_p = row.softmax()
    # Each class's term and its first two derivatives, as a function of that class's log p.
    values, slopes, bends = [], [], []
    for p_k, q_k, log_k, t_k, alpha_k in zip(p, q, log_p, t, _each(alpha, row), strict=True):
        factor, odds = (t_k * alpha_k * q_k**gamma if t_k else 0), p_k / q_k
        values.append(-factor * log_k)
        slopes.append(factor * (1 - gamma * odds * log_k))
        bends.append([factor * gamma * odds * x for x in (2, log_k, (1 - gamma) * odds * log_k)])
    total = row.total(slopes)
    hess = [[total * p_k * q_k] for p_k, q_k in zip(p, q, strict=True)]
    for bend in zip(*bends, strict=True):
        for k, rest in enumerate(row.others(bend)):
            hess[k] += [bend[k] * q[k] ** 2, rest * p[k] ** 2]
    return [row.total(values)], _pulled_back(row, p, q, slopes), hess


def _from_fixed(row, p, q, logs, temperature):
    """KL(p ‖ m) and its derivatives at a fixed m, given log(p/m), which has an error of its own."""
    value = row.total([a * x for a, x in zip(p, logs, strict=True)])
    grad = [
        [a * x / temperature for x in (log, -value, 1, -1)] for a, log in zip(p, logs, strict=True)
    ]
    hess = [
        [a * b / temperature**2, *((side * x / temperature) for side in (b, -a) for x in terms)]
        for a, b, terms in zip(p, q, grad, strict=True)
    ]
    return value, grad, hess


def softmax_js(row, teacher, beta=0.5, temperature=1):
    p, q, _ = row.softmax(temperature)
    t = Row(teacher, row.counts).softmax(temperature)[0]
    m = [beta * b + (1 - beta) * a for a, b in zip(p, t, strict=True)]
    logs = [[mp.log(a / b) for a, b in zip(side, m, strict=True)] for side in (p, t)]
    (own, grad, hess), (other, *_) = (
        _from_fixed(row, side, q, log, temperature) for side, log in zip((p, t), logs, strict=True)
    )
    moving = [(1 - beta) * (a / temperature) ** 2 / b for a, b in zip(p, m, strict=True)]
    for k, rest in enumerate(row.others(moving)):  # m follows p
        hess[k] += [-moving[k] * q[k] ** 2, -rest * p[k] ** 2]
    scaled = ([[(1 - beta) * x for x in terms] for terms in part] for part in (grad, hess))
    return [beta * other + (1 - beta) * own], *scaled


def softmax_kl(row, teacher, temperature=1, reverse=False):
    p, q, log_p = row.softmax(temperature)
    t, _, log_t = Row(teacher, row.counts).softmax(temperature)
    if reverse:
        logs = [a - b for a, b in zip(log_p, log_t, strict=True)]
        value, grad, hess = _from_fixed(row, p, q, logs, temperature)
        return [value], grad, hess
    return (
        [row.total([x * (a - b) for x, a, b in zip(t, log_t, log_p, strict=True)])],
        [[p_k / temperature, -t_k / temperature] for p_k, t_k in zip(p, t, strict=True)],
        [[p_k * q_k / temperature**2] for p_k, q_k in zip(p, q, strict=True)],
    )


def multiclass_hinge(row, t):
    label, columns = t.index(1), range(len(t))
    rival = max((k for k in columns if k != label), key=row.z.__getitem__)
    margin = [1, row.z[rival], -row.z[label]]
    inside = mp.fsum(margin) > 0
    grad = [[inside * ((k == rival) - (k == label))] for k in columns]
    return margin if inside else [], grad, [[] for _ in columns]


def log_loss(row, t, eps=0):
    terms = [_log_term(p, weight, eps) for p, weight in zip(row.z, t, strict=True)]
    return [row.total([x[0] for x in terms])], [[x[1]] for x in terms], [[x[2]] for x in terms]


def brier(row, t):
    errors = [p - x for p, x in zip(row.z, t, strict=True)]
    return [row.total([e * e for e in errors])], [[2 * e] for e in errors], [[2] for _ in errors]


def gaussian_nll(r, log_sigma):
    precision = mp.exp(-2 * log_sigma)
    square = r * r * precision
    value = [square / 2, log_sigma, mp.log(2 * mp.pi) / 2]
    return value, [[r * precision], [1, -square]], [[precision], [2 * square]]
