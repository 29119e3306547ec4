"""What every solver shares. Private: the public names are those of `sparsejax` itself."""
