"""One file a structure, and the parts that several share."""
