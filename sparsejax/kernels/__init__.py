"""The algorithms, each beside its equations. The loops that run them over lanes are in `engines`."""
