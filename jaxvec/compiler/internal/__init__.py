"""Every use of JAX's insides. Nothing here is imported unless `switch.IS_TUNED`."""
