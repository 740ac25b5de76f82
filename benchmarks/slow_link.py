"""A loopback proxy that delays each direction: slow_link PORT UPSTREAM_PORT SECONDS."""

import asyncio
import sys

import uvloop

port, upstream, delay = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])


async def carry(reader, writer):
    in_flight, clock = asyncio.Queue(), asyncio.get_running_loop().time

    async def deliver():
        while True:
            due, data = await in_flight.get()
            await asyncio.sleep(due - clock())
            if not data:
                return writer.close()
            writer.write(data)

    delivering = asyncio.create_task(deliver())
    while data := await reader.read(2**18):
        in_flight.put_nowait((clock() + delay, data))
    in_flight.put_nowait((0, b""))
    await delivering


async def connect(reader, writer):
    theirs, to_them = await asyncio.open_connection("127.0.0.1", upstream)
    await asyncio.gather(carry(reader, to_them), carry(theirs, writer), return_exceptions=True)


async def main():
    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


uvloop.run(main())
