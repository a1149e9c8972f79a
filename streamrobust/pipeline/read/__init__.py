"""From a batch's cells to keys, times and fields."""
