"""The yardsticks: `sink PORT` discards mail, and `relay PORT NEXT_PORT` only copies bytes."""

import asyncio
import sys

import uvloop

from nbfilter.children import end_with_parent

_GREETING = b"250-sink\r\n250-PIPELINING\r\n250-8BITMIME\r\n250 SMTPUTF8\r\n"


class Discard(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer, self.in_data = transport, b"", False
        transport.write(b"220 sink\r\n")

    def data_received(self, data):
        self.buffer += data
        while True:
            end = b"\r\n.\r\n" if self.in_data else b"\r\n"
            line, found, rest = self.buffer.partition(end)
            if not found:
                self.buffer = self.buffer[-4:] if self.in_data else self.buffer
                return
            verb, self.buffer = b"" if self.in_data else line[:4].upper(), rest
            self.in_data = verb == b"DATA"
            answers = {b"EHLO": _GREETING, b"DATA": b"354 go\r\n", b"QUIT": b"221 bye\r\n"}
            self.transport.write(answers.get(verb, b"250 ok\r\n"))
            if verb == b"QUIT":
                self.transport.close()


async def copy(reader, writer):
    try:
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
    except (OSError, RuntimeError):
        pass
    writer.close()


async def serve(role, port, next_port=None):
    async def relay(reader, writer):
        onward_reader, onward_writer = await asyncio.open_connection("127.0.0.1", int(next_port))
        await asyncio.gather(copy(reader, onward_writer), copy(onward_reader, writer))

    if role == "sink":
        server = await asyncio.get_running_loop().create_server(
            Discard, "127.0.0.1", port, backlog=1024
        )
    else:
        server = await asyncio.start_server(relay, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    end_with_parent()
    uvloop.run(serve(*sys.argv[1:]))
