# A cart is loaded and unloaded at random, and has a network for each mode.
name: two-modes
state: [x, v, loaded]
discrete: {loaded: [0, 1]}
constants: {dt: 0.25}
controller:
  network:
    - {file: two-modes-empty.onnx, inputs: [x, v], outputs: [light]}
    - {file: two-modes-loaded.onnx, inputs: [x, v], outputs: [heavy]}
  define:
    force: 3*tanh(select(loaded, light, heavy))
plant:
  next:
    x: x + dt*v
    v: v + dt*force/select(loaded, 1, 3)
    loaded: where(chance < 0.1, 1 - loaded, loaded)
noise:
  x: {std: 0.08}
  v: {std: 0.15}
  chance: {uniform: [0, 1]}
initial: {x: [0.2, 0.3], v: 0}         # in either mode
domain: {x: [-0.65, 0.65], v: [-1.3, 1.3]}
property:
  horizon: 12
  stay: domain
  max_risk: 0.05
methods:
  grid: {tolerance: 0.1}
