"""The commands' work: the parts below, put in order, with results on disk."""
