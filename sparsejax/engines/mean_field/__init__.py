"""The engine of the garrote and of spike and slab. Its kernel is `kernels.garrote`, and `grid` runs it."""
