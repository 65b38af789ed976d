"""What a page says after an action. Its address carries only a key and a number, never the words."""

_SENTENCES = {
    "paused": "Paused. Running jobs will finish, and no more will start.",
    "resumed": "Resumed.",
    "retried": "Retried as job {}.",
    "retried-all": "Failed jobs retried: {}.",
    "forgot": "Forgot job {}.",
    "not-failed": "Job {} had been retried or forgotten already.",
    "cancelled-job": "Cancelled job {}.",
    "not-waiting": "Job {} had started or ended already.",
    "cancelled": "Cancelled. Running jobs will finish, and no more will start.",
    "finished": "It had finished already.",
}


def describe(key: str | None, number: str | None) -> str | None:
    sentence = _SENTENCES.get(key or "")
    return sentence and sentence.format(number if number and number.isdecimal() else "")
