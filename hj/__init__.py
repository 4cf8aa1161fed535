"""The Hamilton-Jacobi level-set solver."""
