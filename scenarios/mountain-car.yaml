# Gymnasium's MountainCar-v0, from its own starts. The policy pushes left, coasts or pushes right to swing up to the flag.
name: mountain-car
state: [position, velocity]
controller:
  network:
    file: mountain-car.onnx
    outputs: [left, coast, right]
  define:
    action: argmax(left, coast, right)
plant:
  define:
    pushed: clip(velocity + 0.001*(action - 1) - 0.0025*cos(3*position), -0.07, 0.07)
    moved: position + pushed
  next:
    position: clip(moved, -1.2, 0.6)
    velocity: where(moved <= -1.2 and pushed < 0, 0, pushed)    # the left wall stops the car
initial: {position: [-0.6, -0.4], velocity: 0}
property:
  horizon: 200
  reach: position >= 0.5 and velocity >= 0
