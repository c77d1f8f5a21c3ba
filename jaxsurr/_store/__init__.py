"""Saving and loading models. `docs/files.md` describes the format."""
