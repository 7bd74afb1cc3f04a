"""What the program and the hosts share. It uses only the standard library."""
