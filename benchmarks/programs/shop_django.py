"""A Django shop that keeps its prices and orders in PostgreSQL, through psycopg. It has one synchronous worker."""

import json
import sys
from wsgiref import simple_server

import django
import psycopg
from django import conf, http, urls
from django.core.wsgi import get_wsgi_application
from django.db import models

options = psycopg.conninfo.conninfo_to_dict(sys.argv[1])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
conf.settings.configure(
    ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="k", DATABASES={"default": database | {"CONN_MAX_AGE": None}}
)
django.setup()


class Price(models.Model):
    item = models.TextField(primary_key=True)
    price = models.IntegerField()

    class Meta:
        app_label, db_table = "shop", "prices"


class Order(models.Model):
    item = models.TextField()
    total = models.IntegerField()

    class Meta:
        app_label, db_table = "shop", "orders"


def order(request):
    wanted = json.loads(request.body)
    total = Price.objects.get(item=wanted["item"]).price * wanted["count"]
    return http.JsonResponse({"order": Order.objects.create(item=wanted["item"], total=total).id, "total": total})


def stop(request):
    print(*Order.objects.aggregate(count=models.Count("id"), sum=models.Sum("total")).values())
    server.stopped = True
    return http.JsonResponse({})


class Server(simple_server.WSGIServer):
    request_queue_size, stopped = 128, False


class Quiet(simple_server.WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


urlpatterns = [urls.path("orders", order), urls.path("stop", stop)]
server = simple_server.make_server("127.0.0.1", 0, get_wsgi_application(), Server, Quiet)
print(server.server_port, flush=True)
while not server.stopped:
    server.handle_request()
