"""What triage says must be true: of a pass, of whose fault it is, of a cure, and of what it hands over."""
