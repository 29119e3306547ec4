"""What every method promises, on every kind of X. A new method is one more line in `methods`."""
