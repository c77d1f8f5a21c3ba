"""Co-kriging: a chain of Gaussian processes, each of which learns its relation to the one below."""
