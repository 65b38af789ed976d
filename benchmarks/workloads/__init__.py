"""The measurements. Each takes a `Trial` and gives figures by name."""
