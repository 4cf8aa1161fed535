# A task for `verifier train`: a vehicle must pass two discs and reach a goal. It sees its last controls too.
# The reward is the one in the thesis that this study follows. It is largest on a path that hits the first disc.
name: discs
state: [x, y, last_speed, last_angle]
constants: {dt: 0.1}
control: {speed: [0, 1], angle: [-pi, pi]}
plant:
  define:
    to_goal: hypot(x - 1.6, y - 1.8)
    to_first: hypot(x - 0.6, y - 0.4)
    to_second: hypot(x - 0.8, y - 1.5)
  next:
    x: x + dt*speed*cos(angle)
    y: y + dt*speed*sin(angle)
    last_speed: speed
    last_angle: angle
initial: {all: [x**2 + y**2 <= 0.04, {x: [-0.2, 0.2], y: [-0.2, 0.2], last_speed: 0, last_angle: 0}]}
domain: {x: [-1, 3], y: [-1, 3], last_speed: [0, 1], last_angle: [-pi, pi]}
property:
  horizon: 40
  avoid:
    - (x - 0.6)**2 + (y - 0.4)**2 <= 0.26
    - (x - 0.8)**2 + (y - 1.5)**2 <= 0.26
  reach: (x - 1.6)**2 + (y - 1.8)**2 <= 0.04
reward: -1.2*to_goal + 0.2*to_first + 0.2*to_second - 0.1
methods:                 # `verifier run` estimates whether any controller could do the job
  levelset: {cells: [33, 33, 3, 3], scheme: eno2, precision: float32, samples: 17}
