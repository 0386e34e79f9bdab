"""A posted form, from its first byte to its answer. Handlers are plain functions that run on the request's thread."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from ..audio import SAMPLE_RATE
from ..audio.recording import Gap, Recording
from ..ggml import Array
from ..options import TranscribeOptions
from ..transcript import Progress, Transcript
from .fields import Fields, read_form
from .refusals import CLIENT_LEFT, Refusal, refusal_for
from .service import Service
from .settings import IDLE_SECONDS, MEGABYTE
from .turns import Cancelled, Job

Event = dict[str, Any]
SPAN_HEADERS = {"damage": "X-Audio-Damage", "unrecognized": "X-Audio-Unrecognized"}  # by the field of a Transcript
MOST_SPANS_IN_A_HEADER = 20
EVENT_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-store")]


async def promptly(sending: Awaitable[None]) -> None:
    """A client that has stopped reading must not keep its place in the queue."""
    try:
        await asyncio.wait_for(sending, IDLE_SECONDS)
    except asyncio.TimeoutError:
        raise Cancelled from None


class Call:
    """`emit` turns the answer into a stream of server-sent events."""

    def __init__(self, service: Service, job: Job, fields: Fields, emit: Callable[[Event], object]) -> None:
        self.service, self.job, self.fields, self.emit = service, job, fields, emit
        self.upload: Upload | None = None  # its first reading
        self.transcript: Transcript | None = None  # for the answer's headers

    def transcribe(
        self, options: TranscribeOptions, report: Callable[[Progress], None] | None, upload: "Upload | None" = None
    ) -> Transcript:
        upload, model = upload or Upload(self), self.service.shelf.model(self.fields.text("model"))
        upload.is_watched = report is not None

        def progress(progress: Progress) -> None:
            if report:
                report(replace(progress, total=upload.length))
            if not (upload.ended and progress.done > upload.seconds - 0.01):  # what is done need not queue again
                self.job.pause()

        with self.job.turn():
            self.transcript = model._transcribe(upload, options, progress)
        return self.transcript


class Upload(Recording):
    """Pauses and measures between blocks, since a few kilobytes can hold days of silence and never make a chunk."""

    def __init__(self, call: Call) -> None:
        file = call.fields.file()
        file.seek(0)
        super().__init__(file)
        self.name, self.job, self.service = "the upload", call.job, call.service
        self.seconds, self.ended = 0.0, False
        call.upload = call.upload or self

    @property
    def length(self) -> float | None:
        """In seconds. FFmpeg's guess stands only until the end is decoded."""
        return self.seconds if self.ended else self.expected and max(self.expected, self.seconds)

    def read(self, track: int | None = None, channel: int | None = None) -> Iterator[Array | Gap]:
        for block in super().read(track, channel):
            self.seconds += (block if isinstance(block, Gap) else block.shape[1]) / SAMPLE_RATE
            self.service.check_length(max(self.seconds, self.expected or 0))
            self.job.pause()
            yield block
        self.ended = True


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
        try:
            with self.service.admitted() as job:
                form = await read_form(Request(scope, self.bounded(Request(scope), receive)))
                try:
                    response = await self.work(job, Fields(form), receive, events)
                finally:
                    await form.close()
        except Exception as error:
            refusal = refusal_for(error)
            status, response = refusal.status, refusal.response(self.plain)
            if events.begun and status != CLIENT_LEFT:
                await events.send(refusal.event())
        self.service.metrics.answered(scope["path"], status, time.monotonic() - began)
        await (response(scope, receive, send) if response and not events.begun else events.end())

    def bounded(self, request: Request, receive: Receive) -> Receive:
        most, size = self.service.settings.max_upload, 0
        declared = int(request.headers.get("content-length", 0))

        async def bounded_receive() -> Message:
            nonlocal size
            if declared <= most * MEGABYTE:
                try:
                    message = await asyncio.wait_for(receive(), IDLE_SECONDS)
                except asyncio.TimeoutError:
                    raise Refusal(408, f"the upload has stalled for {IDLE_SECONDS} s; send it again") from None
                if (size := size + len(message.get("body", b""))) <= most * MEGABYTE:
                    return message
            advice = "compress it, or raise the server's --max-upload"
            raise Refusal(413, f"the upload is larger than {most:g} MB; {advice}", "file_too_large", "file")

        return bounded_receive

    async def work(self, job: Job, fields: Fields, receive: Receive, events: "EventStream") -> Response | None:
        async def cancel_on_leaving() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            job.cancel()

        loop, emitted = asyncio.get_running_loop(), asyncio.Queue[Event | None]()
        call = Call(self.service, job, fields, lambda event: loop.call_soon_threadsafe(emitted.put_nowait, event))
        watcher, result = asyncio.create_task(cancel_on_leaving()), self.service.start(self.handler, call)
        result.add_done_callback(lambda _: emitted.put_nowait(None))
        try:
            while event := await emitted.get():
                await promptly(events.send(event))
        finally:
            watcher.cancel()
            job.cancel()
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
