"""What can be learnt about a fitted model."""
