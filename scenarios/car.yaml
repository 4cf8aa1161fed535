# A car at constant speed swerves round a van that is parked in its lane.
name: car
state: [x, y, heading]
constants: {stride: 0.5}
controller:
  network:
    file: car.onnx
    outputs: [a]
  define:
    turn: 0.5*tanh(a)
plant:
  next:
    x: x + stride*cos(heading)
    y: y + stride*sin(heading)
    heading: heading + turn
noise:
  x: {std: 0.08}
  y: {std: 0.08}
  heading: {std: 0.1}
initial: {x: [0, 0.3], y: [-0.8, -0.5], heading: [-0.1, 0.1]}
domain: {x: [-0.5, 6.7], y: [-1.3, 1.3], heading: [-1.2, 1.2]}
property:
  horizon: 10
  avoid: {x: [3.25, 4.75], y: [-1.3, 0.15]}
  stay: domain
  max_risk: 0.0225               # three times the simulated risk; the proof takes about a minute
