# Two aircraft at the same speed. The evader turns to keep its distance, and the pursuer turns to close it.
# x, y and psi are the pursuer's place and heading, as seen from the evader.
name: air3d
state: [x, y, psi]
periodic: {psi: [0, 2*pi]}
constants: {speed: 5}
plant:
  rate:
    x: -speed + speed*cos(psi) + turn*y
    y: speed*sin(psi) - turn*x
    psi: chase - turn
control:
  turn: [-1, 1]
disturbance:
  chase: [-1, 1]
initial: {x: [14, 16], y: [8, 9], psi: [3, 3.3]}
domain: {x: [-6, 20], y: [-12, 12]}
property:
  horizon: 2.8
  avoid: hypot(x, y) <= 5
methods:
  levelset: {cells: 41, precision: float32}
