"""CARD's equations as the paper prints them: dense, in float64 NumPy, sharing no code with carjax.

Arrays are `[images, pixels, ...]`. Where the paper is silent, pairs and votes stay within one image, a
loss is a mean, an empty set adds nothing, and a label outside `[0, classes)` counts nowhere.
"""

import math
from fractions import Fraction

import numpy as np


def float64(x):
    return np.array(x, np.float64)


def softmax(x):
    exponentials = np.exp(float64(x) - float64(x).max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def one_hot(labels, classes):
    return float64(np.asarray(labels)[..., None] == np.arange(classes))


def mean_or_zero(values):
    return values.mean() if values.size else 0.0


def cosines(a, b):
    """Eq. 2."""
    a, b = (float64(x) / np.linalg.norm(float64(x), axis=-1, keepdims=True) for x in (a, b))
    return a @ b.swapaxes(-1, -2)


def relation_loss(embeddings, labels, classes, scale=1.0, margin=0.0):
    """Eq. 1 to 4, and Eq. 6 if only reliable pixels have labels."""
    m = one_hot(labels, classes)
    g = m @ m.swapaxes(-1, -2)
    labelled = m.any(-1)
    paired = labelled[:, :, None] & labelled[:, None, :]
    a_hat = 1 / (1 + np.exp(-scale * (cosines(embeddings, embeddings) - margin)))
    positive, negative = a_hat[paired & (g == 1)], a_hat[paired & (g == 0)]
    return -mean_or_zero(np.log(positive)) - mean_or_zero(np.log(1 - negative))


def curriculum(t, total, b):
    """Eq. 7, with `t` from 1 to `total`."""
    return math.ceil(Fraction(b, 10) * Fraction(t, total)) * 10


def noisy_and_reliable(banks, confidence, labels, low, high=50):
    """Eq. 5, 8 and 9. `banks` has a list of confidences for each class."""
    confidence = float64(confidence)
    noisy, reliable = np.zeros((2, *confidence.shape), bool)
    for k, bank in enumerate(banks):
        if len(bank):
            noisy |= (labels == k) & (confidence < np.percentile(float64(bank), low))
            reliable |= (labels == k) & (confidence > np.percentile(float64(bank), high))
    return noisy, reliable


def votes(embeddings, voters, probabilities, reliable, temperature=1.0, balance=0.0):
    """Eq. 10 and the sum in Eq. 11. At `balance` 1, the voters of a class share one voice."""
    result = np.zeros((*embeddings.shape[:2], probabilities.shape[-1]))
    for image, q in enumerate(np.asarray(reliable)):
        if q.any():
            p = float64(probabilities[image])[q]
            w = np.exp(-(1 - cosines(embeddings[image], voters[image][q])) / temperature)
            w /= np.bincount(p.argmax(-1))[p.argmax(-1)] ** balance
            result[image] = w / w.sum(-1, keepdims=True) @ p
    return result


def corrected_labels(probabilities, votes, noisy):
    """Eq. 11 and 12."""
    return np.where(noisy, (float64(probabilities) + votes).argmax(-1), probabilities.argmax(-1))


def top_probability(logits):
    """Eq. 16."""
    return softmax(logits).max(-1)


def cross_entropy(logits, labels, weights=1.0, class_weights=1.0):
    """Eq. 13, and Eq. 15 with `weights`. `class_weights` make it a weighted mean."""
    y = one_hot(labels, logits.shape[-1])
    losses = -weights * np.sum(y * np.log(softmax(logits)), -1)
    return np.average(losses, weights=np.sum(y * class_weights, -1)) if y.any() else 0.0


def attention(queries, keys, values, scale, key_bias=0.0):
    return softmax(scale * float64(queries) @ float64(keys).swapaxes(-1, -2) + key_bias) @ float64(values)


def resize(maps, size):
    """Bilinear interpolation of `[b, h, w, c]` with the corners aligned."""
    maps = float64(maps)
    for axis, length in enumerate(size, start=1):
        old = np.arange(maps.shape[axis])
        new = np.linspace(0, old[-1], length)
        maps = np.apply_along_axis(lambda line, new, old: np.interp(new, old, line), axis, maps, new, old)
    return maps


def gradient(function, x, step=1e-6):
    """Of a scalar function, by central differences."""
    x, result = float64(x), np.zeros(np.shape(x))
    for index in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[index] = step
        result[index] = (function(x + nudge) - function(x - nudge)) / (2 * step)
    return result


def assert_close(actual, expected, tolerance=1e-5):
    """No element is off by more than `tolerance` times the largest expected one."""
    actual, expected = float64(actual), float64(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale + 1e-9, equal_nan=False)
