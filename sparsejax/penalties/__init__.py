"""The penalties, in the plain problem of `core.problem`. `base.Penalty` says what the engine asks of one."""
