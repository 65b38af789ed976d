"""The stores. Each is imported only when a connection to it is first used."""
