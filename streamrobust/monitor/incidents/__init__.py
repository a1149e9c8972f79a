"""From one key's scored rows to its incidents."""
