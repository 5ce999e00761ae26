"""Compiling inner loops, and sharing the cores."""
