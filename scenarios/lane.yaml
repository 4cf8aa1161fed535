# A car with a sampled steering law must get back to its lane, whatever the side wind does.
name: lane
state: [offset, heading, steer]
constants: {speed: 10, wheelbase: 2.7}
controller:
  period: 0.1
  define:
    command: clip(-0.1*offset - 0.9*heading, -0.3, 0.3)
plant:
  rate:
    offset: speed*sin(heading) + wind
    heading: speed*tan(steer)/wheelbase
    steer: (command - steer)/0.1
disturbance:
  wind: [-0.2, 0.2]
initial: {offset: [0.8, 1.2], heading: [-0.05, 0.1], steer: 0}
property:
  horizon: 5
  avoid: offset >= 1.6
  stay: {set: {offset: [-0.3, 0.3]}, during: [3, 5]}
