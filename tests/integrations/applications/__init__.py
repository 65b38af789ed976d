"""Tests of ORMs and frameworks. Also a Django app, whose tasks are in tasks.py."""
