"""The check behind `integration/upgrade`."""
