"""The rung that builds commits, with the user's own tree or command."""
