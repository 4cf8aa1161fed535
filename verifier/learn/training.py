"""`train`: model-based reinforcement learning, from transitions to a scenario that can be verified."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, shorten
from closedloop.method import Budget, Progress, whole_setting
from closedloop.seams import wrap_near
from closedloop.zonotope import Corners
from verifier import __version__
from verifier.folders import Summary, write_files, write_folder
from verifier.learn.closing import on_model, on_plant
from verifier.learn.common import MODEL, check_output, require_torch
from verifier.learn.data import Data, read_table
from verifier.learn.extremes import bound_extremes
from verifier.learn.model import fit_model
from verifier.learn.networks import output_range, random_layers, tanh_network
from verifier.learn.task import Task, read_task
from verifier.scenario import RESOLVED_NAME, Scenario

SUMMARY, _TRUE_PLANT = "training.json", "true-plant.yaml"
_TRUE_NAMES = {RESOLVED_NAME: _TRUE_PLANT, MODEL: f"true-{MODEL}"}


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    scenario: Scenario
    """The policy on the learned model, with the model's error as a disturbance."""
    on_plant: Scenario | None
    """The policy on the true plant, if that is known."""
    held_out_rms: float
    model_error: Mapping[str, tuple[float, float]]
    """For each learned state, bounds on the plant's increment or rate less the model's."""
    error_claim: str
    """`proved` by enclosure, or `assumed` from the held-out samples."""
    note: str
    """What a proof about `scenario` says of the plant."""
    model_curve: Floats
    """(rounds, 2): the RMS error on the training and the held-out samples."""
    reward_curve: Floats
    """The mean total reward at each step of training."""
    settings: Mapping[str, object]

    def to_dict(self) -> Summary:
        """The summary that `training.json` holds."""
        names = "held_out_rms", "model_error", "error_claim", "note", "settings"
        own = {name: getattr(self, name) for name in names}
        return {"scenario": self.scenario.name, **own, "reward": self.reward_curve[-1].item(), "version": __version__}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the folder whole or not at all. It replaces only an empty one, or an untouched one from `train`."""
        from verifier.report.learning import draw_curves  # matplotlib is slow to import

        def fill(draft: Path) -> Summary:
            heading = f"# {self.note}\n".encode()
            write_files(draft, {**self.scenario.files, RESOLVED_NAME: heading + self.scenario.files[RESOLVED_NAME]})
            if self.on_plant:
                files = {_TRUE_NAMES.get(name, name): content for name, content in self.on_plant.files.items()}
                text = files[_TRUE_PLANT].replace(f"file: {MODEL}".encode(), f"file: {_TRUE_NAMES[MODEL]}".encode())
                write_files(draft, files | {_TRUE_PLANT: text})
            np.savetxt(draft / "model.csv", self.model_curve, "%.6g", ",", header="training,held_out", comments="")
            np.savetxt(draft / "reward.csv", self.reward_curve, "%.6g", header="reward", comments="")
            draw_curves(self.scenario.name, self.model_curve, self.reward_curve).savefig(draft / "curves.png")
            return self.to_dict()

        write_folder(Path(folder), fill, SUMMARY)

    def __repr__(self) -> str:
        return f"<Training: held-out RMS error {self.held_out_rms:.2g}, reward {self.reward_curve[-1]:.4g}>"


def train(
    scenario: Scenario | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    data: Data | None = None,
    hidden: int = 14,
    samples: int = 4000,
    steps: int = 400,
    noise: float | None = None,
    period: float | None = None,
    seed: int = 0,
    set: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> Training:
    """Fit a model to transitions, bound its error, and train a policy through it on the scenario's `reward`.

    The transitions are `data`, or else `samples` steps of the plant under random controls. Both networks have one
    layer of `hidden` tanh units. The policy takes `steps` of descent, with Gaussian noise of std `noise` on each
    learned state: by default a tenth of a typical step, unless the scenario has noise of its own. `period` is the
    policy's, for a `rate` plant whose file gives none.
    """
    require_torch("train")
    from verifier.learn.policy import train_policy

    given = (("hidden", hidden, 1), ("samples", samples, 20), ("steps", steps, 1), ("seed", seed, 0))
    hidden, samples, steps, seed = (whole_setting(*setting) for setting in given)
    if noise is not None and not (isinstance(noise, Real) and 0 <= noise < np.inf):
        raise ScenarioError(f"`noise` is a standard deviation, 0 or more, but is `{shorten(noise)}`.")
    if samples > 10**7:
        raise ScenarioError("`samples` is above the limit of 10,000,000. Lower it.")
    task = read_task(scenario, set, data is not None).sampled(period)
    check_output(out, SUMMARY, scenario)
    loop, budget, generator = task.scenario.loop, Budget(None, progress), np.random.default_rng(seed)

    inputs, targets = task.random_runs(samples, generator) if data is None else _transitions(task, data)
    fit = fit_model(inputs, targets, task.box(task.inputs), hidden, generator, budget)
    layers = random_layers([len(loop.states), hidden, len(loop.control)], generator)
    layers[-1] = 0.1 * layers[-1][0], 0 * layers[-1][1]  # start near the middle of each range, where tanh has a slope
    controls = task.box(list(loop.control))
    policy = tanh_network(layers, task.box(list(loop.states)), controls)
    model = on_model(task, policy, fit.content, None).networks["plant"]
    misses = targets[fit.held_out] - model(inputs[fit.held_out])
    if task.is_known:
        error = bound_extremes(*task.error_of(model.graph, output_range(controls)), budget)
        if not np.isfinite(error).all():
            raise ScenarioError("the model's error has no bound, as the plant may be undefined. Narrow `domain`.")
        note = (
            "The disturbance includes the model's error, which is proved on the domain, so `safe` holds for the plant."
        )
    else:
        error = -np.abs(misses).max(axis=0), np.abs(misses).max(axis=0)
        note = _assumption(task, inputs)

    rehearsal = on_model(task, policy, fit.content, error)
    if noise is None:
        typical = np.sqrt((targets**2).mean(axis=0)) * float(rehearsal.loop.period or rehearsal.property.horizon / 32)
        spread = np.zeros(len(typical)) if loop.noise else 0.1 * typical
    else:
        spread = np.full(len(task.learned), float(noise))
    shake = np.array([dict(zip(task.learned, spread, strict=True)).get(state, 0.0) for state in loop.states])
    policy, rewards = train_policy(rehearsal, shake, steps, generator, budget)
    training = Training(
        on_model(task, policy, fit.content, error),
        on_plant(task, policy) if task.is_known else None,
        float(np.sqrt(np.mean(misses**2))),
        {name: (float(low), float(high)) for name, low, high in zip(task.learned, *error, strict=True)},
        "proved" if task.is_known else "assumed",
        note,
        np.array(fit.curve),
        np.array(rewards),
        {"hidden": hidden, "samples": len(inputs), "steps": steps, "noise": shake.tolist(), "seed": seed},
    )
    if out is not None:
        training.save(out)
    return training


def _transitions(task: Task, data: Data) -> Corners:
    """The model's inputs and targets."""
    loop, kind = task.scenario.loop, task.kind
    groups = {"states": loop.states, "controls": list(loop.control), kind: [f"{name}_{kind}" for name in loop.states]}
    states, controls, results, *times = read_table(data, groups | ({"times": ["t"]} if "t" in task.inputs else {}))
    targets = results if loop.continuous else wrap_near(loop.periodic, results, states) - states
    for axis, circle in loop.periodic.items():
        states[:, axis] = circle.wrap(states[:, axis])
    columns = dict(zip([*loop.states, *loop.control, "t"], np.hstack([states, controls, *times]).T, strict=False))
    return np.column_stack([columns[name] for name in task.inputs]), targets[:, [*map(loop.states.index, task.learned)]]


def _assumption(task: Task, inputs: Floats) -> str:
    low, high = task.box(task.inputs)
    covered = np.minimum(inputs.max(axis=0), high) - np.maximum(inputs.min(axis=0), low)
    note = "The disturbance includes the largest held-out error. That the plant keeps within it is an assumption."
    if thin := [name for name, short in zip(task.inputs, covered < 0.9 * (high - low), strict=True) if short]:
        note += f" The data covers only a part of the range of {', '.join(thin)}."
    return note
