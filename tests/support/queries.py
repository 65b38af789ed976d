import psycopg


def query(url, statement, parameters=None):
    """Runs one statement on a connection of its own, and returns its rows if it has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None
