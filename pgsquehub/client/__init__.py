"""`Queue` and `AsyncQueue`. Their methods are written once, as plans, in the modules beside queues.py."""
