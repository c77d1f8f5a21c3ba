"""The verbs: each checks its input once, then calls the model."""
