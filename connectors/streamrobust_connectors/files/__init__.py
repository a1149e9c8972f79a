"""Files and pipes as sources and sinks, and the state folder."""
