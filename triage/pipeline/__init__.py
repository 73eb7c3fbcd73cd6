"""The stages, their runner, and what a result depends on."""
