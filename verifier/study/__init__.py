"""Many runs side by side: comparisons of methods, sweeps and margins."""

from verifier.study.comparison import Comparison, load_comparison
from verifier.study.margins import margin
from verifier.study.methods import compare
from verifier.study.sweeps import sweep

__all__ = ["Comparison", "compare", "load_comparison", "margin", "sweep"]
