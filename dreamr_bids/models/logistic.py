"""Class-balanced logistic regression, as a differentiable layer."""

import torch
from torch import Tensor, nn


def fit_logistic(features: Tensor, labels: Tensor, c: float = 1.0) -> nn.Linear:
    """Fit to (samples, features), with an L2 penalty of 1 / c, and return one logit per class."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    # Centring saves iterations. Scaling sets the penalty, whose option scikit-learn 1.10 renames.
    mean, scale = features.mean(0), c**0.5
    fitted = LogisticRegression(class_weight="balanced", max_iter=2000)
    fitted.fit((features - mean).mul_(scale).numpy(), labels.numpy())
    weight, bias = (torch.tensor(x).float() for x in (scale * fitted.coef_, fitted.intercept_))
    if len(weight) == 1:
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    layer = nn.Linear(len(mean), len(weight), device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias - weight @ mean}, assign=True)
    return layer.requires_grad_(False)
