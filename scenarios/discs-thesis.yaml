# What `verifier train` makes of discs.yaml: two 4-14-2 tanh networks, and a controller that hits a disc.
# The thesis's noise bounds are `--set constants.push=0.005` and 0.01. The numbers beside it are the model's error.
name: discs-thesis
state: [x, y, last_speed, last_angle]
constants: {push: 0}
controller:
  network: {file: discs-thesis.onnx, outputs: [speed, angle]}
plant:
  network: {file: discs-thesis-model.onnx, inputs: [x, y, speed, angle], outputs: [dx, dy]}
  next: {x: x + dx, y: y + dy, last_speed: speed, last_angle: angle}
disturbance:
  x: [-0.000787 - push, 0.000735 + push]
  y: [-0.000806 - push, 0.000671 + push]
initial: {all: [x**2 + y**2 <= 0.04, {x: [-0.2, 0.2], y: [-0.2, 0.2], last_speed: 0, last_angle: 0}]}
domain: {x: [-1, 3], y: [-1, 3], last_speed: [0, 1], last_angle: [-pi, pi]}
property:
  horizon: 40
  avoid:
    - (x - 0.6)**2 + (y - 0.4)**2 <= 0.26
    - (x - 0.8)**2 + (y - 1.5)**2 <= 0.26
  reach: (x - 1.6)**2 + (y - 1.8)**2 <= 0.04
  stay: {x: [-1, 3], y: [-1, 3]}  # where the model's error is proved
