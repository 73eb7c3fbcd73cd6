"""Stand-alone scripts that a toolchain's own Python runs. They import nothing of triage."""
