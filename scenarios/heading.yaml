# A boat keeps to a channel that runs west, where its heading passes from pi to -pi.
name: heading
state: [offset, heading]
periodic: {heading: [-pi, pi]}
constants: {course: pi}                # any other course has the same risk
controller:
  define:
    turn: 0.4*tanh(2*sin(course - heading) - 1.5*offset)
plant:
  next:
    offset: offset + 0.5*sin(heading - course)
    heading: heading + turn
noise:
  offset: {std: 0.1}
  heading: {std: 0.2}
initial: {offset: [-0.2, 0.2], heading: [course - 0.2, course + 0.2]}
domain: {offset: [-1, 1]}              # and the whole circle
property:
  horizon: 15
  stay: {offset: [-1, 1], heading: [course - 1.1, course + 1.1]}
  max_risk: 0.05
methods:
  grid: {tolerance: 0.1}
