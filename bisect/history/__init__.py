"""The projects' git histories."""
