"""Linear dynamical systems: spectral identification and EM."""
