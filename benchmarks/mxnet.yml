# What MXNet's wheel runs on: it needs a NumPy that no later Python has, and expects these libraries of the system.
channels: [conda-forge]
dependencies:
  - python 3.11.*
  - libgomp
  # For libquadmath.
  - libgcc
  - libstdcxx
