"""Array readers and their shared logic: axis mapping, CF decoding and unwritten rows."""
