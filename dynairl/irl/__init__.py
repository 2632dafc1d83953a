"""Switching inverse reinforcement learning."""
