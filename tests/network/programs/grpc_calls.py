import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

ADDRESS, OPTIONS = sys.argv[1], [("grpc.enable_http_proxy", 0)]


def serve():
    def one(request, context):
        if request == b"missing":
            context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")
        time.sleep(5 * (request == b"slow"))
        context.set_trailing_metadata([("took", str(time.time()))])
        return request + b" at %d" % time.time_ns()

    handlers = {
        "One": grpc.unary_unary_rpc_method_handler(one),
        "Many": grpc.unary_stream_rpc_method_handler(lambda request, _: (request * n for n in range(1, 4))),
        "Join": grpc.stream_unary_rpc_method_handler(lambda requests, _: b"+".join(requests)),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda requests, _: (each.upper() for each in requests)),
    }
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("Shop", handlers)])
    server.add_insecure_port(ADDRESS)
    server.start()
    server.wait_for_termination()


def blocking(channel):
    grpc.channel_ready_future(channel).result(60)
    one = channel.unary_unary("/Shop/One")
    for name in names:
        reply, call = one.with_call(name, timeout=60, metadata=[("who", "me")])
        print(reply, call.trailing_metadata())
    print([future.result() for future in [one.future(b"a"), one.future(b"b")]])
    for request, limit in ((b"missing", 60), (b"slow", patience)):
        try:
            one(request, timeout=limit)
        except grpc.RpcError as error:
            print(error.code())
    print(list(channel.unary_stream("/Shop/Many")(b"x")))
    print(channel.stream_unary("/Shop/Join")(iter([b"a", b"b"])))
    print(list(channel.stream_stream("/Shop/Chat")(iter([b"a", b"b"]))))


async def concurrent():
    async with grpc.aio.insecure_channel(ADDRESS, OPTIONS) as channel:
        await channel.channel_ready()
        one = channel.unary_unary("/Shop/One")
        print(await asyncio.gather(one(b"c"), one(b"d")))
        try:
            await one(b"missing")
        except grpc.aio.AioRpcError as error:
            print(error.code(), error.details())
        print([reply async for reply in channel.unary_stream("/Shop/Many")(b"y")])
        print(await channel.stream_unary("/Shop/Join")(iter([b"c", b"d"])))
        chat = channel.stream_stream("/Shop/Chat")()
        await chat.write(b"c")
        print(await chat.read())
        await chat.done_writing()
        print(await chat.read(), await chat.code())


if sys.argv[2:]:
    serve()
detour, names, patience = False, [b"bolt", b"nut"], 0.05
print("begun")  # fork here
if detour:
    open(__file__).close()
with grpc.insecure_channel(ADDRESS, OPTIONS) as opened:
    blocking(opened)
asyncio.run(concurrent())
