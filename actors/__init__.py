"""Thin Ray actors and their supervisor. The only importer of Ray."""
