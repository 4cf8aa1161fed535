# Gymnasium's Pendulum-v1 under a Stable-Baselines3 SAC policy: it swings up within 3 s, and then stays up.
name: pendulum
state: [angle, speed]            # the angle is 0 upright
periodic: {angle: [-pi, pi]}
constants: {g: 10, m: 1, l: 1, dt: 0.05}
controller:
  network:
    file: pendulum.onnx
    inputs: [cos(angle), sin(angle), speed]
    outputs: [a]
  define:
    torque: 2*a                  # SAC's export lies in [-1, 1], and the environment's actions in [-2, 2]
plant:
  define:
    new_speed: clip(speed + (3*g/(2*l)*sin(angle) + 3/(m*l**2)*torque)*dt, -8, 8)
  next:
    angle: angle + new_speed*dt
    speed: new_speed
initial: {angle: [2.5, 3], speed: [-0.1, 0.1]}
domain: {speed: [-9, 9]}
property:
  horizon: 100
  stay: {set: {angle: [-0.3, 0.3]}, during: [60, 100]}
