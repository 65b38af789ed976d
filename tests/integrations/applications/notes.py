"""A job that is only ever stored, and text that a careless driver would alter."""

from pgsquehub import Job

AWKWARD = "100% :p0 %s {} $1 ' \" \\ \0 é 日本 🎉"


class Note(Job, name="applications.note"):
    text: str

    def handle(self):
        pass


def stored_notes(sql):
    return [
        payload["text"] for (payload,) in sql.execute("select payload from pgsquehub.queue_jobs order by id")
    ]
