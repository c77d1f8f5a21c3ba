"""Array mathematics that knows no model."""
