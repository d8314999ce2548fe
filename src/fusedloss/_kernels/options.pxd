# The options of all formulas, under the names that `Kernel` takes. One that is not given is 0.

cdef struct Options:
    double delta, quantile, level, power
    double pos_weight, label_smoothing, gamma, alpha
    bint has_alpha
    double eps, log_eps
    double inv_temperature, softcap, z_loss, beta
    double threshold, top_k
