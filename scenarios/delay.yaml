# A fast position loop, which is safe. With `--set constants.delay=1` each command lands a period late, and it is not.
name: delay
state: [position, speed, last]
constants: {delay: 0}
controller:
  period: 0.1
  define:
    command: clip(-60*position - 11*speed, -40, 40)
    force: select(delay, command, last)
  next:
    last: command
plant:
  rate:
    position: speed
    speed: force - 0.2*speed*abs(speed)
disturbance:
  speed: [-0.5, 0.5]
initial: {position: [0.3, 0.4], speed: [-0.2, 0.2], last: 0}
property:
  horizon: 3
  stay: {position: [-0.25, 0.5]}
