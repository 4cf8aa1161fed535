name: two-steps
state: [x, y]
plant:
  next: {x: 0, y: y/2}
noise:
  x: {std: 1/3}
initial:
  x: [-0.5, 0.5]
  y: 0
domain:
  x: [-1, 1]
  y: [-1, 1]
property: {horizon: 2, stay: domain, max_risk: 0.01}
