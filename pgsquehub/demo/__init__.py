"""What `pgsquehub demo` runs and shows."""
