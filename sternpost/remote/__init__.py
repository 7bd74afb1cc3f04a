"""What runs on the operator's machine and reaches hosts over SSH: local commands and the CLI's work."""
