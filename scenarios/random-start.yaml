# A car brakes for a wall from an uncertain distance and speed. The risk is the average over those starts.
name: random-start
state: [gap, speed]
constants: {dt: 0.5}
controller:
  define:
    braking: clip(1.5*speed - 0.5*(gap - 2), 0, 4)
plant:
  next:
    gap: gap - dt*speed
    speed: speed - dt*braking
noise:
  gap: {std: 0.15}
  speed: {std: 0.2}
initial:
  gap: {mean: 12, std: 1}
  speed: {uniform: [5, 8]}
domain: {gap: [0, 18], speed: [-2, 9]}
property:
  horizon: 6
  stay: domain
  max_risk: 0.005
methods:
  grid: {tolerance: 0.1}
