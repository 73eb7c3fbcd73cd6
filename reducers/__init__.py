"""The smallest case with the same failure: one search engine, and passes for each format."""
