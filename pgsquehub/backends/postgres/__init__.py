"""PostgreSQL. The SQL functions hold all the logic; this package only carries calls to them."""
