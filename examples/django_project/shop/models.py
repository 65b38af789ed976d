from django.db import models


class Order(models.Model):
    item = models.CharField(max_length=200)
    invoice = models.TextField(blank=True)
    task_id = models.CharField(max_length=64, blank=True)
