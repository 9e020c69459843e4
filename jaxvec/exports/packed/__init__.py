"""A quicker `Stepper`, which passes a compiled call as few arrays as it can."""
