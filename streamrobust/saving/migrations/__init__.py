"""All that exists only to open what earlier releases stored. Nothing here runs on current data."""
