import os

import django
from django.conf import settings
from django.db import connection, models, transaction

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}})
django.setup()


class Item(models.Model):
    price = models.IntegerField()

    class Meta:
        app_label = "shop"


detour = False
print("begun")  # fork here
if detour:
    open(__file__).close()
with connection.schema_editor() as editor:
    editor.create_model(Item)
with transaction.atomic():
    Item.objects.bulk_create(Item(price=price) for price in range(5))
print([item.price for item in Item.objects.order_by("?").iterator()])
