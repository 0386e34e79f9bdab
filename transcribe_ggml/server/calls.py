"""A posted form, from its first byte to its answer. Handlers are plain functions that run on the request's thread."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.recording import Gap, Recording
from ..options import TranscribeOptions
from ..transcript import Progress, Transcript
from .clients import Client
from .errors import CLIENT_LEFT, ApiError, api_error
from .fields import Fields, read_form
from .scheduler import Ticket
from .service import Service
from .settings import MEGABYTE

Event = dict[str, Any]
SPAN_HEADERS = {"damage": "X-Audio-Damage", "unrecognized": "X-Audio-Unrecognized"}  # by the field of a Transcript
MOST_SPANS_IN_A_HEADER = 20
EVENT_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-store")]


class Call:
    """`emit` turns the answer into a stream of server-sent events."""

    def __init__(self, service: Service, ticket: Ticket, fields: Fields, emit: Callable[[Event], object]) -> None:
        self.service, self.ticket, self.fields, self.emit = service, ticket, fields, emit
        self.upload: Upload | None = None  # its first reading
        self.transcript: Transcript | None = None  # for the answer's headers

    def open_upload(self) -> Upload:
        upload = Upload(self.fields.file(), self.service, self.ticket)
        self.upload = self.upload or upload
        return upload

    def transcribe(
        self, options: TranscribeOptions, report: Callable[[Progress], None] | None, upload: Upload | None = None
    ) -> Transcript:
        upload, model = upload or self.open_upload(), self.service.pool.model(self.fields.text("model"))
        upload.is_watched = report is not None

        def progress(progress: Progress) -> None:
            if report:
                report(replace(progress, total=upload.length))

        with self.ticket.turn():
            self.transcript = model._transcribe(upload, options, progress)
        return self.transcript


class Upload(Recording):
    """Gives way and measures between blocks, since a few kilobytes can hold days of silence and never make a chunk."""

    def __init__(self, file: BinaryIO, service: Service, ticket: Ticket) -> None:
        file.seek(0)
        super().__init__(file)
        self.name, self.file, self.service, self.ticket = "the upload", file, service, ticket
        self.seconds = 0.0  # decoded so far
        self.measured: float | None = None  # its length, once its end has been decoded

    @property
    def length(self) -> float | None:
        """In seconds. FFmpeg's guess stands only until the end is decoded."""
        return self.measured or (self.expected and max(self.expected, self.seconds))

    def read(self, track: int | None = None, channel: int | None = None) -> Iterator[Array | Gap]:
        for block in self._counted(track, channel):
            if self.measured is None and (self.expected or 0) > self.service.settings.max_duration:
                self._measure(track, channel)
            yield block

    def _counted(self, track: int | None, channel: int | None) -> Iterator[Array | Gap]:
        for block in super().read(track, channel):
            self.seconds += (block if isinstance(block, Gap) else block.shape[1]) / SAMPLE_RATE
            self.service.check_length(self.seconds)
            self.ticket.between_batches(self.seconds)
            yield block
        self.measured = self.seconds

    def _measure(self, track: int | None, channel: int | None) -> None:
        """A guess from the bit rate can be far off. Decoding settles it, before hours are transcribed in vain."""
        position, other = self.file.tell(), Upload(self.file, self.service, self.ticket)
        for _ in other._counted(track, channel):
            pass
        self.file.seek(position)
        self.measured = other.seconds


def with_tracks(options: TranscribeOptions, fields: Fields) -> TranscribeOptions:
    """A request's choice replaces the server's whole, since a channel's number depends on the track."""
    track, channel = fields.index("track"), fields.index("channel")
    return options if track is None and channel is None else replace(options, track=track, channel=channel)


def request_options(service: Service, fields: Fields) -> TranscribeOptions:
    """The fields have OpenAI's names."""
    options = with_tracks(service.options, fields)
    if languages := fields.texts("language") + fields.texts("languages"):
        options = replace(options, language=languages[0] if len(set(languages)) == 1 else None)
    return replace(
        options,
        vocabulary=(*options.vocabulary, *fields.vocabulary(), *fields.texts("keywords")),
        prompt=fields.text("prompt") or options.prompt,
        translate=fields.flag("translate") or options.translate,
        decoding=replace(options.decoding, temperature=fields.number("temperature", 0)),
    )


def lost_spans(transcript: Transcript, even_empty: bool = False) -> dict[str, tuple[tuple[float, float], ...]]:
    return {name: spans for name in SPAN_HEADERS if (spans := getattr(transcript, name)) or even_empty}


class Endpoint:
    """`handler` returns the response, or None if it has emitted events. `plain` errors are whisper-server's."""

    def __init__(self, service: Service, handler: Callable[[Call], Response | None], plain: bool = False) -> None:
        self.service, self.handler, self.plain = service, handler, plain

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, events, response, status = time.monotonic(), EventStream(send), None, 200
        client, failure = Client(scope), None
        try:
            with self.service.admitted(client) as ticket:
                form = await read_form(Request(scope, self.bounded(Request(scope), client, receive)))
                try:
                    response = await self.work(ticket, client, Fields(form), receive, events)
                finally:
                    await form.close()
        except Exception as error:
            failure = api_error(error)
            status, response = failure.status, failure.response(self.plain)
        self.service.metrics.answered(scope["path"], status, time.monotonic() - began)
        if failure and events.begun and status != CLIENT_LEFT:
            await events.send(failure.event())
        await (response(scope, receive, send) if response and not events.begun else events.end())

    def bounded(self, request: Request, client: Client, receive: Receive) -> Receive:
        most, size = self.service.settings.max_upload, 0
        declared = int(request.headers.get("content-length", 0))

        async def bounded_receive() -> Message:
            nonlocal size
            if declared <= most * MEGABYTE:
                message = await client.receive(receive())
                if (size := size + len(message.get("body", b""))) <= most * MEGABYTE:
                    return message
            advice = "compress it, or raise the server's --max-upload"
            raise ApiError(413, f"the upload is larger than {most:g} MB; {advice}", "file_too_large", "file")

        return bounded_receive

    async def work(
        self, ticket: Ticket, client: Client, fields: Fields, receive: Receive, events: EventStream
    ) -> Response | None:
        async def cancel_on_leaving() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            ticket.cancel()

        loop, emitted = asyncio.get_running_loop(), asyncio.Queue[Event | None]()
        call = Call(self.service, ticket, fields, lambda event: loop.call_soon_threadsafe(emitted.put_nowait, event))
        watcher, result = asyncio.create_task(cancel_on_leaving()), self.service.start(self.handler, call)
        result.add_done_callback(lambda _: emitted.put_nowait(None))
        try:
            while event := await emitted.get():
                await client.send(events.send(event))
        finally:
            watcher.cancel()
            ticket.cancel()
            await asyncio.gather(result, return_exceptions=True)  # its file closes next
            if call.upload:
                self.service.metrics.audio.inc(min(call.upload.seconds, self.service.settings.max_duration))
        if (response := result.result()) and call.transcript:
            for name, spans in lost_spans(call.transcript).items():
                listed = (f"{start}-{end}" for start, end in spans[:MOST_SPANS_IN_A_HEADER])
                response.headers[SPAN_HEADERS[name]] = ", ".join(listed)
        return response


class EventStream:
    def __init__(self, send: Send) -> None:
        self._send, self.begun = send, False

    async def send(self, event: Event) -> None:
        if not self.begun:
            self.begun = True
            await self._send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})
        body = f"data: {json.dumps(event)}\n\n".encode()
        await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def end(self) -> None:
        await self._send({"type": "http.response.body"})
