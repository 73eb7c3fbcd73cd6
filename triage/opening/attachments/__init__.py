"""What people attach to an issue, and the issue itself, as inputs."""
