"""A partition of unity: many small fits on overlapping patches, blended."""
