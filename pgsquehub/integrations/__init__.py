"""Ways into other libraries. Each is optional, and imported only when used."""
