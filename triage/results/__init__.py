"""What is stored: `result.json`, `fix.json`, a bundle's manifest, and the folders that hold them."""
