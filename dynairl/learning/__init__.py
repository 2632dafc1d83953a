"""Q-learning with or without latent noise, and its readouts."""
