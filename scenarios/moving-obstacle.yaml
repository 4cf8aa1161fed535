# A robot follows a moving target across a road, just behind a passing truck.
name: moving-obstacle
state: [x, y]
controller:
  define:
    target: 0.3*t - 1.5
    u: clip(0.3 + 0.5*(target - x), -0.5, 0.5)
    w: -0.3*y
plant:
  next:
    x: x + u
    y: y + w
noise:
  x: {std: 0.08}
  y: {std: 0.08}
initial: {x: [-1.6, -1.4], y: [-0.1, 0.1]}
domain: {x: [-2, 2.2], y: [-0.7, 0.7]}
property:
  horizon: 10
  avoid: abs(x) <= 0.3 and abs(y - 0.3*(t - 1.2)) <= 0.6     # the truck
  stay: domain
  max_risk: 0.02
methods:
  grid: {tolerance: 0.1}
