"""Choosing the images that are most worth labelling."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.nn import functional


def choose(features: Tensor, count: int, seed: int) -> list[tuple[int, int]]:
    """The most typical row of each of `count` clusters with the cluster's size, largest first.

    Leaning towards the classes that the model thinks rare did no better than chance.
    """
    directions = functional.normalize(features - features.mean(dim=0), dim=1).numpy()
    clusters = KMeans(min(count, len(directions)), n_init=3, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of look-alikes
        distances = clusters.fit_transform(directions)
    chosen = []
    for cluster in np.unique(clusters.labels_):
        members = np.flatnonzero(clusters.labels_ == cluster)
        chosen.append((int(members[distances[members, cluster].argmin()]), len(members)))
    return sorted(chosen, key=lambda pair: -pair[1])
