"""Nearest-prototype classification by a window's mean channel profile, which reflects position and pose."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavesight.training.networks.activity_parameters import COMPACT


class Prototypes(nn.Module):
    """Scores classes by the whitened distance from a window's mean profile to each training prototype.

    The kernel has heavy tails, so a profile far from all prototypes, as after furniture has moved, gives
    nearly uniform logits and the experts decide. Buffer names are initializer names in stored graphs.

    Parameters
    ----------
    profiles : (sample, 1, channel)
    keys : (sample,)
        Samples with the same key form one prototype; their scatter defines the metric.
    classes : (sample, class)
        One-hot, with all heads concatenated.
    logit_weights : (class,), optional
        As returned by `fit_logit_weights`; 1 by default.
    """

    whiten: Tensor
    centres: Tensor
    members: Tensor
    logit_weights: Tensor

    def __init__(
        self, profiles: Tensor, keys: Tensor, classes: Tensor, logit_weights: Tensor | None = None
    ) -> None:
        super().__init__()
        points = profiles[:, 0].double()
        assignment = functional.one_hot(keys.unique(return_inverse=True)[1]).double().T
        means = assignment @ points / assignment.sum(1, keepdim=True)
        residuals, centered = points - assignment.T @ means, points - points.mean(0)
        ridge = COMPACT.covariance_shrinkage * residuals.square().mean()
        ridge = ridge + 1e-4 * centered.square().mean() + 1e-12
        variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(points))
        whitening = axes / (variances.clamp(min=0) + ridge).sqrt()
        whitened = centered @ whitening
        whitening = whitening @ torch.linalg.eigh(whitened.T @ whitened)[1][:, -COMPACT.projection_rank :]
        whitening /= (residuals @ whitening).square().sum(1).mean().sqrt().clamp(min=1)
        members = (assignment @ classes.double() > 0).float()
        # A constant offset on an extra axis bounds the kernel's peak without an extra graph node.
        centers = functional.pad(means @ whitening, (0, 1), value=COMPACT.kernel_core_radius)
        self.register_buffer("whiten", functional.pad(whitening, (0, 1)).float())
        self.register_buffer("centres", centers.float())
        self.register_buffer("members", members / members.sum(0).clamp(min=1))
        logit_weights = torch.ones(classes.shape[1]) if logit_weights is None else logit_weights
        self.register_buffer("logit_weights", logit_weights, persistent=False)

    def forward(self, profiles: Tensor) -> Tensor:
        offsets = profiles @ self.whiten - self.centres
        similarities = (offsets * offsets).sum(2) ** -COMPACT.kernel_tail_exponent
        return (similarities @ self.members + 1e-35).log() * self.logit_weights


def fit_logit_weights(
    profiles: Tensor, keys: Tensor, classes: Tensor, class_counts: Sequence[int], folds: Iterable[Tensor]
) -> Tensor:
    """Select each head's weight, 0 to 2, by the cross-validated likelihood of the prototypes' logits.

    A head whose classes are not separable by mean profile gets 0, since its prototypes would only add noise.
    `class_counts` has one entry per head, and each fold is a mask of the samples to hold out.
    """
    logits, targets = [], []
    for fold in folds:
        logits.append(Prototypes(profiles[~fold], keys[~fold], classes[~fold])(profiles[fold]))
        targets.append(classes[fold] & classes[~fold].any(0))
    if not logits:
        return torch.ones(sum(class_counts))
    levels, weights = torch.linspace(0, COMPACT.max_logit_weight, COMPACT.logit_weight_level_count), []
    by_head = (torch.cat(tensors).split(class_counts, 1) for tensors in (logits, targets))
    for head_logits, one_hot in zip(*by_head, strict=True):
        likelihoods = torch.stack([(level * head_logits).log_softmax(1)[one_hot].sum() for level in levels])
        weights.append(levels[likelihoods.argmax()].repeat(head_logits.shape[1]))
    return torch.cat(weights)
