"""What is verified: the loop's graph and its interpreters, sets, noise and runs."""
