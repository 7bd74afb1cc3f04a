"""The machine provider for EC2, and its parts."""
