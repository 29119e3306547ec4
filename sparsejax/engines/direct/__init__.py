"""Ridge regression and least squares, by decompositions."""
