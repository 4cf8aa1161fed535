# A cart of 1 kg balances a pole of 0.1 kg and 1 m, in semi-implicit Euler steps.
name: cart-pole
state: [x, speed, angle, spin]
constants: {dt: 0.1, gravity: 9.8, mass: 1.1, pole_mass: 0.1, arm: 0.5}
controller:
  network:
    file: cart-pole.onnx
    outputs: [a]
  define:
    force: 10*tanh(a)
plant:
  define:
    push: (force + pole_mass*arm*spin**2*sin(angle))/mass
    tipping: (gravity*sin(angle) - cos(angle)*push)/(arm*(4/3 - pole_mass*cos(angle)**2/mass))
    thrust: push - pole_mass*arm*tipping*cos(angle)/mass
  next:
    x: x + dt*(speed + dt*thrust)
    speed: speed + dt*thrust
    angle: angle + dt*(spin + dt*tipping)
    spin: spin + dt*tipping
noise:
  x: {std: 0.03}
  speed: {std: 0.1}
  angle: {std: 0.03}
  spin: {std: 0.2}
initial: {x: [-0.1, 0.1], speed: [-0.1, 0.1], angle: [-0.03, 0.03], spin: [-0.1, 0.1]}
domain: {x: [-2.4, 2.4], speed: [-4, 4], angle: [-0.1, 0.1], spin: [-2, 2]}
property:
  horizon: 6
  stay: domain
  max_risk: 0.04                # three times the simulated risk; the proof takes about 15 s
