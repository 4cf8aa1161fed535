"""Methods that prove."""
