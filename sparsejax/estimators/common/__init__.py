"""What the estimators share: their base classes, checks of input, warnings and tables."""
