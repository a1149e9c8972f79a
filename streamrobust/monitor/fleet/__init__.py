"""What only the keys together show: routine departures, outages, peers and replacements."""
