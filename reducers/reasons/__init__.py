"""Why a small program fails: the nearest variant of it that passes."""
