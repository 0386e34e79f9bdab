"""The page, in Chromium."""

import base64
import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from scripted import CALL
from serving import running, sentence, talk

import transcribe_ggml as tg

KEY = "s3cret/(+)="
# Nothing but loopback resolves, so the browser cannot call out.
ALONE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]


@pytest.fixture(scope="module")
def server(tiny_gguf, tmp_path_factory):
    with running(tmp_path_factory.mktemp("server"), "-m", tiny_gguf, "--api-key", KEY) as server:
        yield server


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    (voice := tmp_path_factory.mktemp("microphone") / "voice.wav").write_bytes(talk())
    microphone = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={voice}"]
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.fail("the page's tests need chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=ALONE + microphone)


@pytest.fixture
def page(browser, server):
    with browser.new_context(permissions=["microphone"]) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: server.url in request.url or faults.append(request.url))
        page.goto(server.url)
        page.get_by_label("API key").fill(KEY)
        page.get_by_role("button", name="Unlock").click()
        expect(page.get_by_text("Drop a recording here")).to_be_visible()
        yield page
        assert not faults


def drop(page, name, data):
    script = """([name, data]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(script, [name, base64.b64encode(data).decode()])


def test_a_dropped_file_can_be_read_heard_and_saved(page, tiny):
    expected = tiny.transcribe(talk())
    drop(page, "my talk.wav", talk())
    with page.expect_download() as saving:
        page.get_by_text("SRT").click()
    assert saving.value.suggested_filename == "my talk.srt"
    assert Path(saving.value.path()).read_text("utf-8") == tg.formats.to_srt(expected)
    assert page.locator(".word").all_text_contents() == [word.text for word in expected.words]

    page.locator(".word").last.click()
    playing = page.evaluate("({ paused: audio.paused, time: audio.currentTime })")
    assert not playing["paused"] and playing["time"] >= expected.words[-1].start - 0.1 > 10


def test_what_was_said_stays_text_and_doubts_are_marked(page):
    markup = "<img src=x onerror=alert(1)>"
    words = (tg.Word("sure", 0, 1, 0.99), tg.Word(markup, 1, 2, 0.2))
    event = {"type": "progress", "done": 2, "total": 9, "segments": [asdict(tg.Segment("", 0, 2, words))]}
    page.route("**/transcribe", lambda route: route.fulfill(body=f"data: {json.dumps(event)}\n\n"))
    drop(page, markup, sentence())
    expect(page.locator(".doubtful")).to_have_text([markup])
    expect(page.get_by_role("heading", name=markup)).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("connection to the server was lost")
    assert not page.locator("main img").count()


def show(page, transcript):
    stored = json.loads(tg.formats.to_json(transcript))
    events = [
        {"type": "progress", "done": 25, "total": 25, "segments": stored["segments"]},
        {"type": "done", "transcript": stored, "files": {}},
    ]
    page.route("**/transcribe", lambda route: route.fulfill(body="".join(f"data: {json.dumps(x)}\n\n" for x in events)))
    drop(page, "call.wav", talk())


def test_lost_speech_is_listed(page):
    show(page, replace(CALL, text="", segments=()))
    expect(page.get_by_role("alert")).to_contain_text("cut off at 0:08 to 0:10, 0:25 for an unknown length")
    expect(page.get_by_role("alert")).to_contain_text("not recognized at 0:12 to 0:19")
    expect(page.get_by_role("status")).to_contain_text("No words recognized")


def test_playback_follows_channels_that_overlap(page):
    show(page, CALL)
    expect(page.locator(".segment small")).to_have_text(["ch. 0", "ch. 1"])
    for time, spoken in (1.2, ["We"]), (2.6, ["should", "Ja,"]), (5.2, ["Monday"]), (9, ["morning."]):
        page.evaluate("(time) => (audio.currentTime = time)", time)
        expect(page.locator(".current")).to_have_text(spoken)


def test_a_bad_file_is_explained(page):
    page.locator("#file").set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"no sound"})
    expect(page.get_by_role("alert")).to_contain_text("is not audio")
    expect(page.get_by_text("Drop a recording here")).to_be_visible()


def test_speaking(page):
    page.get_by_role("button", name="Speak").click()
    expect(page.locator("#final")).not_to_be_empty()
    settled = page.locator("#final").text_content()
    page.get_by_role("button", name="Stop").click()
    with page.expect_download() as saving:
        page.get_by_text("JSON").click()
    transcript = tg.formats.from_json(Path(saving.value.path()).read_bytes())
    assert transcript.text.startswith(settled)
    assert page.evaluate("audio.duration") == pytest.approx(transcript.duration, abs=0.01)
    expect(page.get_by_role("alert")).to_be_hidden()
