"""clients.py LIBRARY URL: gets some paths, on a kept-alive connection where the library has one."""
import asyncio, json, ssl, sys

library, base = sys.argv[1:]
context = ssl.create_default_context(cafile="cert.pem")


def with_urllib():
    import urllib.request
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))
    return lambda url: opener.open(url, timeout=30).read().decode()


def with_requests():
    import requests
    session = requests.Session()
    return lambda url: session.get(url, timeout=30, verify="cert.pem").text


def with_httpx():
    import httpx
    client = httpx.Client(verify=context, timeout=30)
    return lambda url: client.get(url).text


def with_async_httpx():
    import httpx
    runner = asyncio.Runner()
    client = httpx.AsyncClient(verify=context, timeout=30)
    return lambda url: runner.run(client.get(url)).text


def with_aiohttp():
    import aiohttp
    runner, sessions = asyncio.Runner(), []

    async def get(url):
        if not sessions:
            sessions.append(aiohttp.ClientSession())
        async with sessions[0].get(url, ssl=context) as reply:
            return await reply.text()

    closers.append(lambda: runner.run(sessions[0].close()))
    return lambda url: runner.run(get(url))


def main():
    get = globals()[f"with_{library}"]()
    paths = ["/a", "/b/chunked", "/c" if library == "urllib" else "/c/chunked/gzip"]
    print(get(base + "/first"))
    for path in paths:  # fork here
        reply = json.loads(get(base + path))
        print(reply["path"], reply["token"])
    for close in closers:
        close()


closers = []
main()
