"""What a module is held to: its samples, and someone to rule on a result that differs."""
