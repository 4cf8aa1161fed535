"""The expression language in high precision, written apart from the product's own."""

import mpmath

mp = mpmath.mp.clone()
mp.prec = 300

FUNCTIONS = {
    **{
        name: getattr(mp, name)
        for name in ("sin", "cos", "tan", "atan", "atan2", "tanh", "exp", "log", "sqrt", "hypot")
    },
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "relu": lambda x: max(x, 0),
    "clip": lambda x, low, high: min(max(x, low), high),
    "where": lambda condition, a, b: a if condition else b,
    "argmax": lambda *scores: scores.index(max(scores)),
    "select": lambda index, *options: options[int(index)],
}


def exact(text, point):
    """The value at (x, y, z), or None where it has no real one."""
    try:
        value = eval(text, {**FUNCTIONS, **dict(zip("xyz", map(mp.mpf, point), strict=True))})
        return value if mp.im(value) == 0 and mp.isfinite(value) else None
    except ZeroDivisionError, TypeError:
        return None
