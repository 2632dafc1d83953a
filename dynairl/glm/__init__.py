"""The Poisson GLM."""
