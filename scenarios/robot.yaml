# An L-shaped robot moves to a dock at (6.8, 4.9), and must never touch a wall or an obstacle.
# Its controller was fitted to demonstrations and then repaired, by studies/robot.py.
name: robot
state: [x, y, heading]
constants: {dt: 0.25}
controller:
  network: {file: robot.onnx, outputs: [u, v, turn]}
plant:
  next: {x: x + dt*u, y: y + dt*v, heading: heading + dt*turn}
initial: {x: [0.8, 1.6], y: [0.8, 1.6], heading: [-1, 1]}
domain: {x: [0, 8], y: [0, 6], heading: [-pi, pi]}
property:
  horizon: unbounded
  stay:
    robot: [[-0.2, -0.2], [0.45, -0.2], [0.45, 0], [0, 0], [0, 0.3], [-0.2, 0.3]]
    axes: [x, y, heading]
    room: {polygon: [[0, 0], [8, 0], [8, 6], [2, 6], [0, 4.5]], axes: [x, y]}
    obstacles:
      - {polygon: [[2.6, 1.2], [3.6, 1.5], [3.5, 2.3]], axes: [x, y]}
      - {polygon: [[2.8, 4], [4, 4], [4.4, 4.6], [3.4, 4.7]], axes: [x, y]}
      - {x: [5.6, 6.4], y: [1.7, 2.7]}
