"""The engine of the garrote and of spike and slab. Its kernel is `fixed_point`, and `path` runs it."""
