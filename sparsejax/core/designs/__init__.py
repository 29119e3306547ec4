"""X behind four operations, for every form that it can take."""
