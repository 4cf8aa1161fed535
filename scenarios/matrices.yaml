# Three carts joined by springs, written with matrices, under state feedback and correlated gusts.
name: matrices
state: {p: 3, v: 3}                    # positions and speeds
constants:
  dt: 0.1
  springs: [[-2, 1, 0], [1, -2, 1], [0, 1, -2]]
  B: [[1, 0], [0, 0], [0, 1]]          # the outer carts are driven
  K: [[1.2, 0.3, 0.1, 1.8, 0.4, 0.1],  # or K: {file: K.npy}
      [0.1, 0.3, 1.2, 0.1, 0.4, 1.8]]
  gusts: [[4, 2, 1], [2, 4, 2], [1, 2, 4]]
controller:
  define:
    u: clip(-K[:, :3] @ p - K[:, 3:] @ v, -2, 2)
plant:
  next:
    p: p + dt*v
    v: v + dt*(springs @ p - 0.5*v + B @ u)
noise:
  v: {cov: 1e-4*gusts}
initial: {p: [-0.1, 0.1], v: 0, "p[1]": [0.2, 0.3]}
property:
  horizon: 50
  stay: abs(p) <= 0.5                  # each of them
  max_risk: 1e-4
