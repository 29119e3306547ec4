"""The iterations. Each is shared by several of the methods in `solvers`."""
