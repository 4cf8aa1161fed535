# The policy that `verifier train` makes of discs-margin.yaml, on the true plant. It passes both discs and arrives.
name: discs-safe
state: [x, y]
constants: {dt: 0.1, push: 0.005}
controller:
  network: {file: discs-safe.onnx, outputs: [speed, angle]}
plant:
  next:
    x: x + dt*speed*cos(angle)
    y: y + dt*speed*sin(angle)
disturbance: {x: [-push, push], y: [-push, push]}
initial: x**2 + y**2 <= 0.04
domain: {x: [-0.8, 2.4], y: [-0.8, 2.4]}
property:
  horizon: 40
  avoid:
    - (x - 0.6)**2 + (y - 0.4)**2 <= 0.26
    - (x - 0.8)**2 + (y - 1.5)**2 <= 0.26
  reach: (x - 1.6)**2 + (y - 1.8)**2 <= 0.04
