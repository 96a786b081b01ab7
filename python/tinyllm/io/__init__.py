"""File formats that the whole course shares."""
