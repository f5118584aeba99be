"""The audit trail: which account armed, changed, exported or erased."""
