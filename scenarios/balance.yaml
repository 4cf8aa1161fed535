# Gymnasium's CartPole-v1, from its own starts. The policy can only push left or right, so it chatters.
name: balance
state: [x, speed, angle, spin]
constants: {dt: 0.02, gravity: 9.8, mass: 1.1, pole_mass: 0.1, arm: 0.5}
controller:
  network:
    file: balance.onnx
    outputs: [left, right]
  define:
    action: argmax(left, right)
plant:
  define:
    push: (select(action, -10, 10) + pole_mass*arm*spin**2*sin(angle))/mass
    tipping: (gravity*sin(angle) - cos(angle)*push)/(arm*(4/3 - pole_mass*cos(angle)**2/mass))
    thrust: push - pole_mass*arm*tipping*cos(angle)/mass
  next:
    x: x + dt*speed
    speed: speed + dt*thrust
    angle: angle + dt*spin
    spin: spin + dt*tipping
initial: {x: [-0.05, 0.05], speed: [-0.05, 0.05], angle: [-0.05, 0.05], spin: [-0.05, 0.05]}
property:
  horizon: 50
  stay: {x: [-2.4, 2.4], angle: [-pi/15, pi/15]}
