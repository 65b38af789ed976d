"""What a backend must do: the operations, the records they carry, and who executes them."""
