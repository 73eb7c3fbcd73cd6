"""A trial, which is one case put through the stages with one toolchain, and the tools that it is run with."""
