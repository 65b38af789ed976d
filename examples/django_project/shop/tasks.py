from django.tasks import task

from shop.models import Order


@task
def write_invoice(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    order.invoice = f"Invoice {order.pk}: {order.item}"
    order.save(update_fields=["invoice"])
