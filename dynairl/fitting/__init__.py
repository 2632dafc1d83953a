"""One driver for every model: split, search, select, score and archive."""
