"""Changes that may get a model past a failure, and the bench on which each is held to the original."""
