"""Plain NumPy references. None of them imports dynairl."""
