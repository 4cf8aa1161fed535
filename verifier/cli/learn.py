"""The commands that train and repair controllers."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from verifier.cli.common import (
    VERDICT_STATUS,
    File,
    Overrides,
    exit_statuses,
    load_scenario,
    parse_overrides,
    print_table,
    show_progress,
)

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.", show_default=False)]
Seed = Annotated[int, typer.Option(metavar="N", help="The same seed gives the same networks.")]


def train(
    file: File,
    out: Out,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Transitions, as CSV or NPZ. By default, random runs.")
    ] = None,
    overrides: Overrides = None,
    hidden: Annotated[int, typer.Option(metavar="N", help="Hidden units in each network.")] = 14,
    samples: Annotated[int, typer.Option(metavar="N", help="Transitions to draw, without --data.")] = 4000,
    steps: Annotated[int, typer.Option(metavar="N", help="Steps of descent for the policy.")] = 400,
    noise: Annotated[float | None, typer.Option(metavar="STD", help="More noise while the policy trains.")] = None,
    period: Annotated[float | None, typer.Option(metavar="TIME", help="The policy's, for a `rate` plant.")] = None,
    seed: Seed = 0,
) -> None:
    """Learn a model and a policy, and write a scenario to verify.

    The scenario needs `control`, `reward` and `domain`. Training proves nothing: `verifier run` does that.
    """
    with exit_statuses():
        from verifier import learn

        with show_progress() as progress:
            entries = parse_overrides(overrides)
            training = learn.train(
                file,
                out,
                data=data,
                hidden=hidden,
                samples=samples,
                steps=steps,
                noise=noise,
                period=period,
                seed=seed,
                set=entries,
                progress=progress,
            )
        errors = (f"{name} in [{low:.3g}, {high:.3g}]" for name, (low, high) in training.model_error.items())
        networks, rewards = training.scenario.networks, training.reward_curve
        rows = [
            ("scenario", training.scenario.name),
            ("model", f"{networks['plant']}, held-out RMS error {training.held_out_rms:.3g}"),
            ("model error", f"{', '.join(errors)} ({training.error_claim})"),
            ("note", training.note),
            ("policy", f"{networks['controller']}, mean reward from {rewards[0]:.4g} to {rewards[-1]:.4g}"),
            ("to verify", shlex.join(["verifier", "run", str(out / "scenario.yaml")])),
        ]
        print_table(rows)


def repair(
    file: File,
    out: Out,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="States and outputs to stay close to, as CSV or NPZ.")
    ] = None,
    overrides: Overrides = None,
    rounds: Annotated[int, typer.Option(metavar="N", help="The most rounds of retraining and verifying.")] = 8,
    steps: Annotated[int, typer.Option(metavar="N", help="Steps of descent in a round.")] = 300,
    seed: Seed = 0,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="Stop with the best attempt so far.")] = 540.0,
) -> None:
    """Retrain the controller until it is proved safe.

    Exit status: 0 if the saved scenario is proved safe. Otherwise the best attempt is saved, and it is 1 if that is
    unsafe and 3 if it is unknown.
    """
    with exit_statuses():
        from verifier import learn
        from verifier.verdict import round_outward

        scenario = load_scenario(file, overrides)
        with show_progress() as progress:
            outcome = learn.repair(
                scenario, out, data=data, rounds=rounds, steps=steps, seed=seed, timeout=timeout, progress=progress
            )
        rows = [("scenario", scenario.name)]
        for label, result in (("before", outcome.before), ("after", outcome.after)):
            lower, upper = round_outward(*result.risk, scenario.property.max_risk)
            share = f", invariant set {result.share:.1%} of the free space" if hasattr(result, "share") else ""
            rows.append((label, f"{result.verdict.value}, risk {lower} to {upper} ({result.claim.value}){share}"))
        fit = f"{outcome.fit_after:.3g} from the old outputs"
        if data:
            fit = f"{outcome.fit_before:.3g} from the data before, and {outcome.fit_after:.3g} after"
        rows += [
            ("RMS distance", fit),
            ("rounds", f"{len(outcome.rounds)}" + ", and then the time ran out" * bool(outcome.stopped)),
            ("verdict", outcome.after.verdict.value),
            ("reason", outcome.after.reason),
            ("folder", str(out) + " (the best attempt; try more --steps, or another --seed)" * (not outcome.success)),
        ]
        print_table(rows)
    raise typer.Exit(VERDICT_STATUS[outcome.after.verdict])


COMMANDS: list[Callable[..., None]] = [train, repair]
