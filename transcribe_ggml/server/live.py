"""Text while it is made: from an upload as server-sent events, and from live audio over a WebSocket."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

import numpy as np
from starlette.datastructures import ImmutableMultiDict
from starlette.websockets import WebSocket, WebSocketDisconnect

from ..audio import SAMPLE_RATE
from ..formats import FORMATS, Format, render, to_json
from ..pipeline.stream import LONGEST_STEP, Stream
from ..transcript import Progress, Segment, Transcript, Update, Word
from .calls import Call, Event, request_options
from .clients import Client
from .connections import TOO_LARGE
from .errors import ApiError, api_error
from .fields import Fields
from .playback import PlayedUpload
from .scheduler import Cancelled, Ticket
from .service import Service
from .settings import LARGEST_MESSAGE, MEGABYTE

PROTOCOL = "transcribe"
SAMPLE_BYTES = 2
GATHERING_SECONDS = 0.005  # for the rest of a burst of messages, so that no draft is made of its start
CLOSE_CODES = {200: 1000, 500: 1011, 503: 1013}
REFUSED = 1008


def done(transcript: Transcript, formats: Sequence[Format]) -> Event:
    files = {format: render(transcript, format) for format in formats}
    return {"type": "done", "transcript": json.loads(to_json(transcript)), "files": files}


def as_json(segments: Sequence[Segment]) -> list[Event]:
    return list(json.loads(to_json(Transcript("", None, 0, tuple(segments))))["segments"])


def updated(final: str, draft: str, words: Sequence[Word]) -> Event:
    (segment,) = as_json([Segment("", 0, 0, tuple(words))])
    return {"type": "update", "final": final, "draft": draft, "words": segment["words"]}


def transcribe(call: Call) -> None:
    def report(progress: Progress) -> None:
        total = progress.total and max(progress.total, progress.done)
        segments, damage = as_json(progress.segments), [span for span in upload.damage if span[0] <= progress.done]
        for segment in segments:
            segment["id"] = next(ids)
        call.emit({"type": "progress", "done": progress.done, "total": total, "segments": segments, "damage": damage})

    fields, ids = call.fields, count()
    formats, options = fields.choices("formats", FORMATS), request_options(call.service, fields)
    call.upload = upload = PlayedUpload(call) if fields.flag("playback") else call.open_upload()
    call.emit(done(call.transcribe(options, report, upload), formats))


def vocabulary_in(message: str) -> str:
    with suppress(ValueError, RecursionError):
        match json.loads(message):
            case {"vocabulary": str(text), **others} if not others:
                return text.encode().decode()  # JSON can hold half of a character
    order = 'an optional {"vocabulary": "..."}, samples as binary messages, and then the text message end'
    raise ApiError(400, f"send {order}")


class Inbox:
    """Audio that has arrived and is not yet heard. While it is full, the client is made to wait."""

    def __init__(self, sample_rate: int) -> None:
        self.data, self.ended = bytearray(), False
        self.most = round(LONGEST_STEP) * sample_rate * SAMPLE_BYTES
        self.changed = asyncio.Condition()

    @property
    def has_more(self) -> bool:
        return self.ended or len(self.data) >= SAMPLE_BYTES

    async def put(self, data: bytes, last: bool = False) -> None:
        async with self.changed:
            self.data += b"" if self.ended else data
            self.ended |= last
            self.changed.notify_all()
            await self.changed.wait_for(lambda: self.ended or len(self.data) < 2 * self.most)

    async def take(self) -> bytes:
        """Everything that waits, so that a stream which is behind catches up. Empty at the end."""
        async with self.changed:
            await self.changed.wait_for(lambda: self.has_more)
        if not self.ended:
            await asyncio.sleep(GATHERING_SECONDS)
        async with self.changed:
            size = min(self.most, len(self.data) // SAMPLE_BYTES * SAMPLE_BYTES)
            taken = bytes(self.data[:size])
            del self.data[:size]
            self.changed.notify_all()
            return taken


class LiveSession:
    def __init__(self, service: Service, ticket: Ticket, client: Client, socket: WebSocket) -> None:
        self.service, self.ticket, self.client, self.socket = service, ticket, client, socket
        self.fields = Fields(socket.query_params)
        self.formats = self.fields.choices("formats", FORMATS)
        self.sample_rate = round(self.fields.number("sample_rate", SAMPLE_RATE))
        self.inbox = Inbox(self.sample_rate)
        self.vocabulary = ""  # of the first message, since a URL has room for only a few hundred terms
        self.failure: Exception | None = None  # reported once the audio before it has its text

    async def run(self) -> None:
        stream = await self.service.start(self.open)
        await self.send({"type": "ready"})
        helpers = [asyncio.create_task(self.receive()), asyncio.create_task(self.end_on_shutdown())]
        try:
            last, settled, settled_words = Update("", ""), 0, 0
            data = await self.inbox.take()
            if self.vocabulary:
                stream = await self.service.start(self.open)
            while data:
                update = await self.service.start(self.feed, stream, data, self.inbox.has_more)
                if update.final or update.draft != last.draft:
                    await self.send(updated(update.final, update.draft, update.words))
                last, settled, settled_words = update, settled + len(update.final), settled_words + len(update.words)
                data = await self.inbox.take()
            ending = await self.service.start(self.finish, stream)
        finally:
            for helper in helpers:
                helper.cancel()
        text, segments = ending["transcript"]["text"], ending["transcript"]["segments"]
        words = [word for segment in segments for word in segment["words"]]
        await self.send({"type": "update", "final": text[settled:], "draft": "", "words": words[settled_words:]})
        await self.send(ending)
        if self.failure:
            raise self.failure

    async def send(self, event: Event) -> None:
        try:
            await self.client.send(self.socket.send_json(event))
        except WebSocketDisconnect, RuntimeError:  # it has closed meanwhile
            raise Cancelled from None

    async def receive(self) -> None:
        seconds = 0.0
        try:
            while True:
                receiving = self.socket.receive()  # after `end`, only to see the client leave
                message = await (receiving if self.inbox.ended else self.client.receive(receiving))
                if message["type"] == "websocket.disconnect":
                    self.ticket.cancel()
                    raise Cancelled
                if TOO_LARGE in message:
                    cause = f"a message is larger than {LARGEST_MESSAGE // MEGABYTE} MB; send smaller ones"
                    raise ApiError(413, cause, "message_too_large")
                if (data := message.get("bytes")) is not None:
                    self.service.check_length(seconds := seconds + len(data) / SAMPLE_BYTES / self.sample_rate)
                    await self.inbox.put(data)
                elif message["text"].strip() == "end":
                    await self.inbox.put(b"", last=True)
                else:
                    vocabulary = vocabulary_in(message["text"])
                    if seconds or self.vocabulary:
                        raise ApiError(400, "send the vocabulary once, before any samples")
                    self.vocabulary = vocabulary
        except (ApiError, Cancelled) as error:
            self.failure = error
        await self.inbox.put(b"", last=True)

    async def end_on_shutdown(self) -> None:
        await self.service.closing.wait()
        if not self.inbox.ended:
            self.failure = ApiError(503, "the server is shutting down", "overloaded")
            await self.inbox.put(b"", last=True)

    def open(self) -> Stream:
        fields = Fields(ImmutableMultiDict([*self.fields.values.multi_items(), ("vocabulary", self.vocabulary)]))
        model, options = self.service.pool.model(fields.text("model")), request_options(self.service, fields)
        return model._stream(options, self.sample_rate, fields.number("latency", 0) or None)

    def feed(self, stream: Stream, data: bytes, more: bool) -> Update:
        self.service.metrics.audio.inc(seconds := len(data) / SAMPLE_BYTES / self.sample_rate)
        with self.ticket.turn(seconds):
            return stream.feed(np.frombuffer(data, "<i2"), more=more)

    def finish(self, stream: Stream) -> Event:
        with self.ticket.turn():
            return done(stream.finish(), self.formats)


async def live(service: Service, socket: WebSocket) -> None:
    """Errors come as messages, because a browser shows a page nothing of a refused handshake."""
    began, client, failure = time.monotonic(), Client(socket.scope), None
    await socket.accept(PROTOCOL if PROTOCOL in socket.scope["subprotocols"] else None)
    try:
        with service.admitted(client) as ticket:
            await LiveSession(service, ticket, client, socket).run()
    except Exception as error:
        failure = api_error(error)
    status = failure.status if failure else 200
    service.metrics.answered(socket.scope["path"], status, time.monotonic() - began)
    with suppress(WebSocketDisconnect, RuntimeError):  # it has closed meanwhile
        if failure:
            await socket.send_json(failure.event())
        await socket.close(CLOSE_CODES.get(status, REFUSED))
