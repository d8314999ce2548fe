# Finds a formula by its name, and tells the loops what they need to know of it. Common
# options have shorter forms of their own.

cdef void element_formula(const Formula* f, const Piece* p, Totals* totals) noexcept nogil:
    if is_named(f, "mse"):
        apart(run(mse, NULL, p, totals))
    elif is_named(f, "mae"):
        apart(run(mae, NULL, p, totals))
    elif is_named(f, "huber"):
        apart(run(huber, NULL, p, totals))
    elif is_named(f, "pinball"):
        apart(run(pinball, NULL, p, totals))
    elif is_named(f, "log_cosh"):
        apart(run(log_cosh, log_cosh_prelude, p, totals))
    elif is_named(f, "tweedie") and f.option[0] == 1:
        apart(run(poisson, poisson_deviation, p, totals))
    elif is_named(f, "tweedie") and f.option[0] == 1.5:
        apart(run(halfway_tweedie, root_of_mean, p, totals))
    elif is_named(f, "tweedie") and f.option[0] == 2:
        apart(run(gamma_deviance, deviation, p, totals))
    elif is_named(f, "tweedie"):
        apart(run(tweedie, log_target_mantissa, p, totals))
    elif is_named(f, "logistic") and (f.option[0] != 1 or f.option[1] != 0):
        apart(run(weighted_logistic, lesser_odds, p, totals))
    elif is_named(f, "logistic"):
        apart(run(logistic, lesser_odds, p, totals))
    elif is_named(f, "sigmoid_focal") and f.option[0] == 2:
        apart(run(squared_focal, lesser_odds, p, totals))
    elif is_named(f, "sigmoid_focal"):
        apart(run(sigmoid_focal, lesser_odds, p, totals))
    elif is_named(f, "sigmoid_mse"):
        apart(run(sigmoid_mse, lesser_odds, p, totals))
    elif is_named(f, "hinge"):
        apart(run(hinge, NULL, p, totals))
    elif is_named(f, "binary_log_loss"):
        apart(run(binary_log_loss, log_of_outcome, p, totals))
    elif is_named(f, "information"):
        apart(run(information, NULL, p, totals))
    elif is_named(f, "binary_accuracy"):
        apart(run(binary_accuracy, NULL, p, totals))
    else:
        blame(totals, FORMULA, 0)


cdef bint is_bound_by_memory(const Formula* f) noexcept nogil:
    """Only a formula with no prelude and no `ignore_index` may be listed."""
    return (is_named(f, "mse") or is_named(f, "mae") or is_named(f, "huber")
            or is_named(f, "pinball") or is_named(f, "hinge"))


cdef bint checks_its_target(const Job* job) noexcept nogil:
    """Plain cross-entropy does, in the pass that sums its terms."""
    return (is_named(&job.formula, "softmax_cross_entropy") and job.stage >= COMPUTE
            and not job.class_weight and job.formula.option[0] == 0)


cdef void row_formula(Panel* p) noexcept nogil:
    cdef const Formula* f = &p.job.formula
    if is_named(f, "softmax_cross_entropy"):
        softmax_cross_entropy(p)
    elif is_named(f, "softmax_focal"):
        softmax_focal(p)
    elif is_named(f, "softmax_kl"):
        softmax_kl(p)
    elif is_named(f, "multiclass_hinge"):
        multiclass_hinge(p)
    elif is_named(f, "log_loss"):
        log_loss(p)
    elif is_named(f, "brier"):
        brier(p)
    elif is_named(f, "logsumexp"):
        logsumexp(p)
    elif is_named(f, "softmax"):
        softmax(p)
    elif is_named(f, "log_softmax"):
        log_softmax(p)
    elif is_named(f, "entropy"):
        entropy(p)
    elif is_named(f, "kl_divergence"):
        kl_divergence(p)
    elif is_named(f, "accuracy"):
        rank(p, f.option[0])
    else:
        blame(p.totals, FORMULA, 0)
