"""From neighbours to a predicted diagnosis, and from predictions to macro-F1."""

import numpy as np

KS = (1, 3)
UNITS = ("slide", "patient")
NO_CANDIDATE = -1


def vote(labels: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """The commonest label among each query's neighbours (queries, k). A tie goes to the nearest."""
    found = np.where(neighbours >= 0, labels[neighbours], NO_CANDIDATE)
    votes = (found[:, :, None] == found[:, None, :]).sum(2) * (neighbours >= 0)
    return np.asarray(found[np.arange(len(found)), votes.argmax(1)])


def per_case(cases: np.ndarray, predicted: np.ndarray, closest: np.ndarray) -> np.ndarray:
    """The commonest prediction of each case 0, 1, …, from its slides'.

    A tie goes to the slide with the closest neighbour, then to the first slide.
    """
    _, pair, votes = np.unique(
        cases * (predicted.max() + 2) + predicted + 1, return_inverse=True, return_counts=True
    )
    order = np.lexsort((closest, -votes[pair], cases))
    return np.asarray(predicted[order[np.unique(cases[order], return_index=True)[1]]])


def f1_scores(true: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """F1 of each true label, in order. `weights` (samples, cases) gives a row for each bootstrap sample."""
    classes = np.unique(true)
    is_true, is_predicted = true[:, None] == classes, predicted[:, None] == classes
    counts = np.hstack([2 * (is_true & is_predicted), is_true + is_predicted.astype(int)])
    hits, sizes = np.split(
        counts.sum(0) if weights is None else weights @ counts.astype(weights.dtype), 2, axis=-1
    )
    return np.asarray(hits / np.maximum(sizes, 1))


def macro_f1(true: np.ndarray, predicted: np.ndarray) -> float:
    return float(f1_scores(true, predicted).mean())
