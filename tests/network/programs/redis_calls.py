"""Makes the calls in `plan` on the Redis server whose port is given first, in the protocol version given second."""

import sys

import redis

client = redis.Redis("127.0.0.1", int(sys.argv[1]), db=3, protocol=int(sys.argv[2]), username="app", password="hunter22")


def transaction(value):
    return client.pipeline().setex("result", 60, value).publish("done", value).execute()


def listen():
    with client.pubsub() as subscription:
        subscription.subscribe("one", "two")
        kinds = [subscription.get_message(timeout=60)["type"] for _ in range(2)]
        client.publish("two", "news")
        return kinds, subscription.get_message(timeout=60)["data"]


def main(plan):
    for name, *arguments in plan:
        try:
            print((globals().get(name) or getattr(client, name))(*arguments))
        except redis.ResponseError as error:
            print(str(error)[:9])


main(eval(sys.argv[3]))
