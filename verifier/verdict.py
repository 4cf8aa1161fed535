"""The one place where bounds become a verdict."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from enum import StrEnum

from closedloop.method import Claim, Finding
from closedloop.specification import Property


class Verdict(StrEnum):
    SAFE = "safe"
    UNSAFE = "unsafe"
    UNKNOWN = "unknown"

    def __bool__(self) -> bool:
        raise TypeError("a verdict is not true or false. Compare it: `result.verdict == 'safe'`.")


def decide(question: Property, finding: Finding, notes: list[str]) -> tuple[Verdict, str]:
    """The verdict and its reason. `notes` say what else stood in the way."""
    if not 0 <= finding.lower <= finding.upper <= 1:
        raise RuntimeError(f"the bounds [{finding.lower}, {finding.upper}] contradict each other")
    limit, (lower, upper) = question.max_risk, round_outward(finding.lower, finding.upper, question.max_risk)
    sentences = [*notes, finding.limit]
    if finding.claim == Claim.PROVED:
        if limit is not None and question.is_settled_by(finding.lower, finding.upper):
            if finding.witness:
                answer = f"The witness run fails by time {finding.witness.times[-1]:.6g}."
            elif finding.upper == 0:
                answer = "No run fails."
            elif finding.upper <= limit:
                answer = f"The risk is at most {upper}, within the limit of {limit:g}."
            else:
                answer = f"The risk is at least {lower}, above the limit of {limit:g}."
            return Verdict.SAFE if finding.upper <= limit else Verdict.UNSAFE, " ".join([answer, *notes])
        ending = "; set `max_risk` for a verdict" if limit is None else f", and the limit of {limit:g} lies between"
        answer = f"The risk is from {lower} to {upper}{ending}."
        sentences.insert(0, "Nothing is proved either way." if (lower, upper, limit) == ("0", "1", 0) else answer)
    return Verdict.UNKNOWN, " ".join(filter(None, sentences))


def round_outward(lower: float, upper: float, limit: float | None = None) -> tuple[str, str]:
    """Bounds as short text that is still true, and still on the same side of `limit`."""
    for digits in range(3, 18):
        low = float(Context(digits, ROUND_FLOOR).create_decimal(repr(lower)))
        high = float(Context(digits, ROUND_CEILING).create_decimal(repr(upper)))
        if limit is None or (low > limit, high > limit) == (lower > limit, upper > limit):
            break
    return f"{low:.{digits}g}", f"{high:.{digits}g}"
