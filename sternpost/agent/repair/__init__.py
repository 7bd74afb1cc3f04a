"""Finds what is not as `pulumi up` left it, and puts it right. It never rolls out what is only staged."""
