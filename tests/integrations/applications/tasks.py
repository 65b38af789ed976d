from django.tasks import task

order = []


class OutOfStock(Exception):
    pass


@task
def add(left, right=0):
    order.append(left)
    return left + right


@task(queue_name="mail")
async def greet(name):
    return {"to": name}


@task(takes_context=True)
def succeed_at_second_try(context):
    if context.attempt == 1:
        raise OutOfStock
    context.task_result.refresh()
    return [context.task_result.id, context.task_result.status, context.attempt]


@task
def sell(builtin):
    raise ValueError("none left") if builtin else OutOfStock("none left")


@task
def produce(kind, padding=""):
    order.append(kind)
    return {"foreign": object(), "huge": "x" * 70_000, "large": "x" * 40_000}[kind]


@task(backend="immediate")
def usually_immediate():
    return "done"
