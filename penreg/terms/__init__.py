"""The maths: losses, penalties and constraints."""
