"""What a repaired network stays close to: inputs, and the outputs that are wanted there."""

from dataclasses import dataclass

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, UnsupportedError
from closedloop.evaluate import evaluate
from closedloop.graph import Builder, Graph
from closedloop.initial import START
from closedloop.network import Network
from closedloop.operations import Op
from closedloop.simulate import sample_starts
from verifier.learn.data import Data, read_table
from verifier.read.schema import NetworkSection
from verifier.scenario import Scenario
from verifier.variants import entries_of


@dataclass(frozen=True, eq=False)
class Anchors:
    inputs: Floats
    outputs: Floats

    @staticmethod
    def of_data(scenario: Scenario, data: Data) -> Anchors:
        states, outputs = read_table(data, {"states": scenario.loop.states, "controls": output_names(scenario)})
        inputs = evaluate(sensors_of(scenario), at_rest(scenario, states))
        if not np.isfinite(inputs).all():
            raise ScenarioError("the network's inputs are undefined at some of the data's states. Remove those.")
        return Anchors(inputs, outputs)

    @staticmethod
    def of_network(scenario: Scenario, visited: Floats) -> Anchors:
        """The old outputs where the runs go, and half as many from all over the domain."""
        points = np.vstack([visited, domain_points(scenario, len(visited) // 2)])
        inputs = evaluate(sensors_of(scenario), points)
        inputs = inputs[(np.abs(inputs) < 1e5).all(axis=1)]
        return Anchors(inputs, scenario.networks["controller"](inputs))

    def rms(self, network: Network) -> float:
        return float(np.sqrt(np.mean((network(self.inputs) - self.outputs) ** 2)))


def output_names(scenario: Scenario) -> list[str]:
    """Of each element that the controller's network gives."""
    outputs = NetworkSection.model_validate(entries_of(scenario)["controller"]["network"]).outputs
    sized = [(outputs, scenario.networks["controller"].outputs)] if isinstance(outputs, str) else outputs
    return [f"{name}[{index}]" if size > 1 else name for name, size in sized for index in range(size)]


def sensors_of(scenario: Scenario) -> Graph:
    """The controller network's inputs, as a function of the loop's."""
    network, graph = scenario.networks["controller"].graph, scenario.loop.sampler or scenario.loop.dynamics
    builder = Builder(graph.inputs)
    builder.call(graph, Builder.INPUT)
    for index, node in enumerate(graph.nodes):
        # Equal nodes are shared, so a second copy of the network adds none where the first one stands.
        if node.op == Op.STACK and node.size == network.inputs and builder.call(network, index) < len(graph.nodes):
            return builder.build([index])
    raise UnsupportedError("the plant does not use the controller's network. Check its `outputs`.")


def at_rest(scenario: Scenario, states: Floats) -> Floats:
    """The loop's inputs at these states, at time 0 with no noise and the disturbance in the middle."""
    loop = scenario.loop
    rest = np.r_[np.zeros(1 + len(loop.noise_variables)), np.mean(loop.disturbance_box, axis=0)]
    return np.hstack([states, np.tile(rest, (len(states), 1))])


def domain_states(scenario: Scenario, count: int, generator: np.random.Generator) -> Floats:
    """From all over the domain, if it is bounded, and else from the initial set."""
    if not (domain := scenario.domain) or not domain.is_bounded:
        return sample_starts(scenario, count, generator)
    states = generator.uniform(domain.low, domain.high, (count, len(domain.low)))
    for axis, values in scenario.loop.discrete.items():
        states[:, axis] = generator.choice(values, count)
    return states


def domain_points(scenario: Scenario, count: int) -> Floats:
    """The loop's inputs at up to `count` such states that do not fail."""
    generator = np.random.default_rng(0)
    states = domain_states(scenario, 4 * count, generator)
    states = states[~scenario.property.judge(states, START)[0]][:count]
    return at_rest(scenario, states if len(states) else sample_starts(scenario, count, generator))
