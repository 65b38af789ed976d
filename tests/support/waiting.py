import time


def wait_until(condition, timeout=15, *, interval=0.01, message=None):
    """Returns the first true value of `condition()`, or fails the test. `message` may be a function."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            detail = message() if callable(message) else message
            raise AssertionError(f"Still waiting after {timeout} s: {detail or condition}")
        time.sleep(interval)
    return value
