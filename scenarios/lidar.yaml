# A robot finds its way round a wedge to the far corner of a room. It sees nothing but eight LiDAR rays.
name: lidar
state: [x, y]
constants: {dt: 0.25}
sets:
  room:
    polygon: [[0, 0], [1.5, 0], [2.5, 1.5], [3.5, 0], [5, 0], [5, 3], [4, 4], [1, 4], [0, 3]]
controller:
  network:
    file: lidar.onnx
    inputs:
      - ray(room, x, y, 0)
      - ray(room, x, y, pi/4)
      - ray(room, x, y, pi/2)
      - ray(room, x, y, 3*pi/4)
      - ray(room, x, y, pi)
      - ray(room, x, y, -3*pi/4)
      - ray(room, x, y, -pi/2)
      - ray(room, x, y, -pi/4)
    outputs: [a, b]
  define:
    u: clip(a, -1, 1)
    v: clip(b, -1, 1)
plant:
  next:
    x: x + dt*u
    y: y + dt*v
noise:
  x: {std: 0.15}
  y: {std: 0.15}
initial: {x: [0.55, 0.65], y: [0.55, 0.65]}
domain: {x: [0, 5], y: [0, 4]}
property:
  horizon: 6
  stay: room
  max_risk: 0.01
