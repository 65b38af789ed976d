"""The worker: feeds exchange with stores, the runner starts handlers, and keepers renew leases."""
