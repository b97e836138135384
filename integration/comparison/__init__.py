"""The benchmark behind `integration/compare`."""
