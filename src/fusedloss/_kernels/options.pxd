# The options of all formulas, under the names that `Kernel` takes. One that is not given is 0.

cdef struct Options:
    double delta, quantile, power
    double pos_weight, label_smoothing, gamma, alpha
    bint has_alpha
    double eps, log_eps
    double inv_temperature, softcap, z_loss
    double threshold, top_k
