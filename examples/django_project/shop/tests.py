from django.test import TransactionTestCase

from pgsquehub import Worker
from pgsquehub.integrations.django import get_queue


class OrderTests(TransactionTestCase):
    def test_an_order_is_invoiced(self) -> None:
        address = f"/orders/{self.client.post('/orders', {'item': 'Lamp'}).json()['id']}"
        assert self.client.get(address).json()["status"] == "READY"
        with get_queue() as queue:  # closed, so that Django can drop the test database
            Worker(queue, stop_when_empty=True).run()
        assert "Lamp" in self.client.get(address).json()["invoice"]
