"""One public method a file: its objective, grid and result, on one of the `engines`."""
