"""The folder that `fix` hands over: the module, its caller, its README, and the scripts that build and check it."""
