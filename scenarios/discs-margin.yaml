# The task of discs.yaml under a disturbance, with a reward that keeps a margin from the discs.
# The policy sees the position alone, so the grid can follow the long, thin tube that the disturbance makes.
name: discs-margin
state: [x, y]
constants: {dt: 0.1}
control: {speed: [0, 1], angle: [-pi, pi]}
plant:
  define:
    to_goal: hypot(x - 1.6, y - 1.8)
    too_near: relu(0.6 - hypot(x - 0.6, y - 0.4)) + relu(0.6 - hypot(x - 0.8, y - 1.5))
  next:
    x: x + dt*speed*cos(angle)
    y: y + dt*speed*sin(angle)
disturbance: {x: [-0.005, 0.005], y: [-0.005, 0.005]}
initial: x**2 + y**2 <= 0.04
domain: {x: [-0.8, 2.4], y: [-0.8, 2.4]}
property:
  horizon: 40
  avoid:
    - (x - 0.6)**2 + (y - 0.4)**2 <= 0.26
    - (x - 0.8)**2 + (y - 1.5)**2 <= 0.26
  reach: (x - 1.6)**2 + (y - 1.8)**2 <= 0.04
reward: -1.2*to_goal - 30*too_near - 0.1
methods:                 # `verifier run` estimates whether any controller could do the job
  levelset: {cells: 65}
