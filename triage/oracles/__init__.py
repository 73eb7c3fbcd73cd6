"""What a module is held to: its samples, and a reference that rules on a result which differs."""
