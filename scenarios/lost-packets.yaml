# An unstable plant is controlled over a link that loses one packet in five, and the actuator holds its last value.
name: lost-packets
state: [x, last]
controller:
  define:
    u: where(arrives == 1, -tanh(0.8*x), last)
  next:
    last: u
plant:
  next:
    x: 1.1*x + u
noise:
  x: {std: 0.1}
  arrives: {values: [0, 1], weights: [0.2, 0.8]}
initial: {x: [0.2, 0.3], last: 0}
domain: {x: [-1, 1], last: [-1, 1]}
property:
  horizon: 20
  stay: {x: [-1, 1]}
  max_risk: 0.01
methods:
  grid: {tolerance: 0.1}
