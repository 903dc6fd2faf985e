"""The Bayesian mathematics: the GLM, spatial and sparse priors, and evidence. Arrays only."""

from dreamr_bids.lazy import public_names

PRIORS = ("matern", "laplacian", "global", "flat")  # here, since the parser loads no numpy

__all__, __getattr__ = public_names(
    __name__,
    evidence=["BayesFactor", "Evidence", "bayes_factor"],
    glm=["fit_glm"],
    graph=["Graph"],
    mixture=["sign_probabilities"],
    noise=["Recording"],
    posterior=["Effect", "Fit", "find_peaks"],
)
