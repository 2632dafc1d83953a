"""The functions and the result class that users call."""
