"""Checks, settings, files and the random stream, which know nothing of MDPs."""
