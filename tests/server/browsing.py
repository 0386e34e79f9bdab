"""A user of the page in Chromium, and a connection to the server that a test can hold up or cut."""

import base64
import json
import socket
import socketserver
import threading
import time
from contextlib import suppress
from pathlib import Path

from playwright.sync_api import expect

import transcribe_ggml as tg

MOST_TABS = 30  # to any control
PATIENCE = 30  # seconds
NOTE_SEEKS = "sought = 0; addEventListener('seeking', () => (sought = audio.currentTime), true)"


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the server at `port`. To the browser, a cut is a server that died."""

    daemon_threads, block_on_close, request_queue_size = True, False, 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.url, self.port, self.sockets = f"http://127.0.0.1:{self.server_address[1]}", port, []
        self.hold_at, self.released = None, threading.Event()  # replies wait from these bytes on
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.switch(None)
        self.server_close()

    def switch(self, port):
        """Cuts what is open. With no `port`, later connections fail too."""
        self.port = port
        for connection in self.sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.released.set()

    def finish_request(self, client, _):
        if self.port:
            with socket.create_connection(("127.0.0.1", self.port)) as server:
                self.sockets += [client, server]
                threading.Thread(target=self.copy, args=(client, server, False), daemon=True).start()
                self.copy(server, client, True)

    def copy(self, source, sink, is_reply):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                if is_reply and self.hold_at and (place := data.find(self.hold_at)) >= 0:
                    sink.sendall(data[:place])
                    self.released.wait()
                    data = data[place:]
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


class User:
    """Works the page by touch on a phone, or with the keyboard alone."""

    def __init__(self, page, relay, touches):
        self.page, self.relay, self.touches = page, relay, touches
        self.words, self.status = page.locator(".word"), page.get_by_role("status")
        self.messages, self.rows = page.locator("#messages"), page.locator("#list label")
        page.add_init_script(NOTE_SEEKS)

    def open(self):
        self.page.goto(self.relay.url)
        expect(self.page.locator("#model option").first).to_be_attached()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=isinstance(name, str))

    def reach(self, control):
        """Opens the panel that holds it. Without touch, it then gets the focus by Tab."""
        if panel := control.evaluate("(x) => !x.matches('summary') && x.closest('details:not([open])')?.id"):
            self.press(self.page.locator(f"#{panel} > summary"))
        expect(control).to_be_visible()
        if not self.touches:
            key = control.evaluate("(x) => (x.compareDocumentPosition(document.activeElement) & 2 ? '' : 'Shift+')")
            for _ in range(MOST_TABS):
                if control.evaluate("(x) => x === document.activeElement"):
                    break
                self.page.keyboard.press(f"{key}Tab")
            expect(control).to_be_focused()
        return control

    def press(self, control):
        control = self.reach(self.button(control) if isinstance(control, str) else control)
        control.tap() if self.touches else self.page.keyboard.press("Enter")

    def select(self, name, label):
        control = self.reach(self.page.locator(f"#{name}"))
        control.select_option(label=label) if self.touches else self.page.keyboard.type(label)
        expect(control.locator("option:checked")).to_have_text(label)

    def type_names(self, text):
        self.reach(self.page.locator("#vocabulary")).focus()
        self.page.keyboard.press("Control+A")
        self.page.keyboard.insert_text(text)

    def choose(self, files, button="Choose files"):
        with self.page.expect_file_chooser() as choosing:
            self.press(button)
        choosing.value.set_files([{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()])

    def drop(self, files):
        script = """(files) => {
            const dataTransfer = new DataTransfer();
            for (const [name, data] of files) dataTransfer.items.add(new File([Uint8Array.fromBase64(data)], name));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
        }"""
        self.page.evaluate(script, [[name, base64.b64encode(data).decode()] for name, data in files.items()])

    def transcribe(self, name, data):
        self.choose({name: data})
        self.wait_for(name)

    def wait_for(self, name):
        expect(self.page.locator("#name")).to_have_text(name)
        expect(self.button("Transcribe again")).to_be_visible()

    def dictate(self):
        self.press("Speak")
        expect(self.page.locator("#name")).to_have_text("Dictation")
        expect(self.words.first).to_be_visible()

    def answer_with(self, transcript, sound, finished=True):
        """The next upload gets this transcript, after the playback events in `sound`."""

        def answer(route):
            stored = json.loads(tg.formats.to_json(transcript))
            events = [
                *sound,
                {"type": "progress", "done": stored["duration"], "total": 25, "segments": stored["segments"]},
                *[{"type": "done", "transcript": stored, "files": {}}] * finished,
            ]
            route.fulfill(body="".join(f"data: {json.dumps(event)}\n\n" for event in events))

        self.page.route("**/transcribe", answer, times=1)

    def open_row(self, index):
        if self.touches:
            return self.press(self.rows.nth(index).locator("input"))
        self.reach(self.page.locator("#list :checked"))
        for _ in range(self.rows.count()):
            if not self.rows.nth(index).locator("input").is_checked():
                self.page.keyboard.press("ArrowDown")

    def play_word(self, index):
        """Counted from the end if it is negative."""
        if self.touches:
            return self.words.nth(index % self.words.count()).tap()
        self.reach(self.page.locator(".word[tabindex='0']"))
        for key in ["Home", *["ArrowRight"] * index] if index >= 0 else ["End", *["ArrowLeft"] * (-1 - index)]:
            self.page.keyboard.press(key)
        self.page.keyboard.press("Enter")

    def wait_until(self, script, argument=None):
        """Playwright's own wait needs `eval`, which the page forbids."""
        deadline = time.monotonic() + PATIENCE
        while not self.page.evaluate(script, argument):
            assert time.monotonic() < deadline, (script, argument, self.page.evaluate("[sought, audio.currentTime]"))
            time.sleep(0.02)

    def hears_from(self, seconds):
        """Playback jumped to just before it, and has passed it."""
        self.wait_until("(t) => t - 0.1 < sought && sought < t + 1e-3 && audio.currentTime > t + 1e-3", seconds)

    def save(self, format):
        """The file's name and content."""
        with self.page.expect_download() as saving:
            self.press(self.page.locator("#save-sound" if format == "wav" else f"[data-format={format}]"))
        return saving.value.suggested_filename, Path(saving.value.path()).read_bytes()

    def saved_transcript(self):
        return tg.formats.from_json(self.save("json")[1])

    def copied(self):
        self.press("Copy")
        expect(self.button("Copied")).to_be_visible()
        return self.page.evaluate("navigator.clipboard.readText()")

    def stored(self):
        """The number of records in each of IndexedDB's stores."""
        return self.page.evaluate("""async () => {
            const result = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
            const database = await result(indexedDB.open("transcribe-ggml")), names = [...database.objectStoreNames];
            const transaction = database.transaction(names);
            return Promise.all(names.map((name) => result(transaction.objectStore(name).count())));
        }""")

    def reload(self):
        """Once all is saved, so that the page has nothing to ask."""
        self.wait_until("dispatchEvent(new Event('beforeunload', { cancelable: true }))")
        self.page.reload()

    def is_asked_before_leaving(self):
        with self.page.expect_event("dialog") as asking:
            self.page.evaluate("setTimeout(() => location.reload())")
        asking.value.dismiss()
        return asking.value.type == "beforeunload"
