"""Sources and sinks that drive a processor of Arrow batches."""
