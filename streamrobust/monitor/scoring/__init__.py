"""Each key's detectors, and the one score that they give a row."""
