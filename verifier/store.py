"""Result folders."""

import os
from pathlib import Path

import numpy as np

from closedloop.errors import ScenarioError
from closedloop.method import Claim, Finding, Witness
from verifier.folders import Summary, is_intact, read_summary, write_files, write_folder
from verifier.methods import make_method, result_type
from verifier.result import FORMAT, Result
from verifier.scenario import RESOLVED_NAME, load
from verifier.verdict import Verdict

SUMMARY, ARRAYS, WITNESS, PICTURE = "result.json", "arrays.npz", "witness.npz", "picture.png"


def save_result(result: Result, folder: Path, picture: bool) -> None:
    def fill(draft: Path) -> Summary:
        write_files(draft, result.scenario.files)
        np.savez(draft / ARRAYS, **result.finding.arrays)  # type: ignore[arg-type]
        if result.witness:
            np.savez(draft / WITNESS, **vars(result.witness))
        if picture:
            result.figure().savefig(draft / PICTURE)
        return result.to_dict()

    write_folder(folder, fill, SUMMARY)


def load_result(folder: str | os.PathLike[str]) -> Result:
    """Open a result folder. It needs no file outside itself."""
    path = Path(folder)
    summary = read_summary(path / SUMMARY, FORMAT)
    for name, digest in summary["files"].items():
        if name != PICTURE and not is_intact(path / name, digest):
            raise ScenarioError(f"{path / name} is missing or was changed. Restore it, or run the scenario again.")
    start = summary["worst_start"]
    finding = Finding(
        summary["risk"]["lower"],
        summary["risk"]["upper"],
        Claim(summary["claim"]),
        confidence=summary["confidence"],
        start=start and tuple(start.values()),
        details=summary["details"],
        witness=Witness(**_arrays(path / WITNESS)) if WITNESS in summary["files"] else None,
        arrays=_arrays(path / ARRAYS),
    )
    method = make_method(summary["method"], summary["settings"])
    return result_type(method)(
        load(path / RESOLVED_NAME),
        method,
        Verdict(summary["verdict"]),
        summary["reason"],
        finding,
        summary["seconds"],
        summary["stopped"],
        summary["version"],
        summary["hashes"],
        summary["methods"],
        summary["megabytes"],
    )


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)
