"""A matrix product for use inside kernels, where BLAS would bring threads of its own."""

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.jit import fused_kernel

TILE = 4


def tiled(count: int) -> int:
    """`count`, rounded up to whole tiles."""
    return -(-count // TILE) * TILE


@fused_kernel
def multiply(
    weights: Floats, terms: Ints, source: Floats, first: int, last: int, target: Floats, row: int, start: int, stop: int
) -> None:
    """target[row : row + m, start:stop] = weights @ source[first : last + 1, start:stop].

    `weights` is padded with zeros to whole tiles, and all its m rows are written. Only its columns in `terms` are
    summed, in that order, so leaving out a row of zeros changes no bit. They come in whole tiles too.
    """
    columns = range(np.uint64(start), np.uint64(stop))  # unsigned indices let the loops vectorise
    for i in range(0, weights.shape[0], TILE):
        r = row + i
        for k in range(TILE):
            for c in columns:
                target[r + k, c] = 0.0
        for j in range(0, len(terms), TILE):
            j0, j1, j2, j3 = terms[j], terms[j + 1], terms[j + 2], terms[j + 3]
            a0, a1, a2, a3 = weights[i, j0], weights[i, j1], weights[i, j2], weights[i, j3]
            k = i + 1
            b0, b1, b2, b3 = weights[k, j0], weights[k, j1], weights[k, j2], weights[k, j3]
            k = i + 2
            c0, c1, c2, c3 = weights[k, j0], weights[k, j1], weights[k, j2], weights[k, j3]
            k = i + 3
            d0, d1, d2, d3 = weights[k, j0], weights[k, j1], weights[k, j2], weights[k, j3]
            s0, s1, s2, s3 = min(first + j0, last), min(first + j1, last), min(first + j2, last), min(first + j3, last)
            for c in columns:
                x0, x1, x2, x3 = source[s0, c], source[s1, c], source[s2, c], source[s3, c]
                target[r, c] = target[r, c] + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                target[r + 1, c] = target[r + 1, c] + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
                target[r + 2, c] = target[r + 2, c] + c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3
                target[r + 3, c] = target[r + 3, c] + d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3
