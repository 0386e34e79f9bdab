"""The page, in Chromium. Each test runs by touch on a phone's screen, and on a desktop with the keyboard alone."""

import json
import re
import shutil
import wave
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from browsing import PATIENCE, Relay, User
from playwright.sync_api import expect, sync_playwright
from scripted import CALL, segment
from serving import running, sentence, talk, wav
from speech import RATE, ffmpeg, save, silence

import transcribe_ggml as tg
from transcribe_ggml.formats import FORMATS, render
from transcribe_ggml.text.subtitles import LINE_WIDTH, LONGEST_CUE, width

pytestmark = pytest.mark.slow

KEY = "ключ/(+)=х"  # noqa: RUF001  (its last byte is white space in Latin-1)
MARKUP = "<img/src=x>"
# Nothing but loopback resolves, so the browser cannot call out.
ALONE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]
PHONE = {"viewport": {"width": 375, "height": 600}, "has_touch": True, "is_mobile": True}

once = pytest.mark.parametrize("user", ["phone"], indirect=True)  # for what no screen or control has a part in


@pytest.fixture(scope="module")
def server(tiny_gguf, tmp_path_factory):
    shutil.copy(tiny_gguf, (folder := tmp_path_factory.mktemp("server")) / "other.gguf")
    offered = [
        "--models",
        "other.gguf",
        "--models",
        "whisper-tiny",
        "--models",
        "parakeet-v3",
    ]  # aliases are not loaded
    with running(folder, "-m", tiny_gguf, *offered) as server:
        yield server


@pytest.fixture(scope="module")
def locked_server(tiny_gguf, tmp_path_factory):
    with running(tmp_path_factory.mktemp("locked"), "-m", tiny_gguf, "--api-key", KEY) as server:
        yield server


@pytest.fixture(scope="module")
def sound(server):
    """The playback events of 25 s."""
    with server.events(talk(), playback="true") as events:
        return [event for event in events if event["type"] == "playback"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    (voice := tmp_path_factory.mktemp("microphone") / "voice.wav").write_bytes(talk())
    microphone = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={voice}"]
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.fail("the page's tests need chromium on the PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=ALONE + microphone)


@pytest.fixture(params=["phone", "keyboard"])
def user(request, browser, server):
    touches, faults = request.param == "phone", []
    permissions = ["microphone", "clipboard-read", "clipboard-write"]
    with (
        Relay(server.port) as relay,
        browser.new_context(permissions=permissions, **PHONE if touches else {}) as context,
    ):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: relay.url in request.url or faults.append(request.url))
        (user := User(page, relay, touches)).open()
        yield user
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        assert not faults


def texts(transcript):
    return [word.text for word in transcript.words]


def transcript_of(*segments):
    return tg.Transcript(" ".join(x.text for x in segments), "en", segments[-1].end, segments)


def show(user, transcript, sound, finished=True, name="call.wav"):
    user.answer_with(transcript, sound, finished)
    user.transcribe(name, sentence())


def in_view(control):
    """Whole on the screen, with nothing over it."""
    expect(control).to_be_in_viewport(ratio=1)
    return control.evaluate("""(x) => {
        const { left, top, width, height } = x.getClientRects()[0];
        return x.contains(document.elementFromPoint(left + width / 2, top + height / 2));
    }""")


# Nothing is lost


def test_a_transcript_outlasts_a_bad_file_a_denied_microphone_and_a_reload(user, tiny):
    expected = tiny.transcribe(talk())
    user.transcribe("my talk.wav", talk())

    user.choose({"notes.txt": b"no sound"})
    expect(user.messages).to_contain_text(re.compile("notes.txt.*is not audio"))
    assert in_view(user.messages)
    expect(user.words).to_have_text(texts(expected))

    user.page.context.clear_permissions()
    user.page.context.grant_permissions(["clipboard-read", "clipboard-write"])  # and so deny the rest
    user.press("Speak")
    expect(user.messages).to_contain_text("Cannot use the microphone: it is not allowed")
    expect(user.words).to_have_text(texts(expected))

    user.reload()
    expect(user.words).to_have_text(texts(expected))
    expect(user.rows).to_have_count(1)
    user.play_word(-1)
    user.hears_from(expected.words[-1].start)
    assert user.copied() == expected.text
    assert user.save("srt") == ("my talk.srt", render(expected, "srt").encode())


def test_a_dictation_and_its_sound_outlast_a_reload(user):
    user.dictate()
    settled = user.words.all_text_contents()
    assert user.is_asked_before_leaving()
    user.press("Stop")
    user.wait_for("Dictation")
    expect(user.messages).to_be_empty()

    user.reload()
    user.wait_for("Dictation")
    transcript = user.saved_transcript()
    assert texts(transcript)[: len(settled)] == settled
    with wave.open(BytesIO(user.save("wav")[1])) as kept:
        assert kept.getnframes() / kept.getframerate() == pytest.approx(transcript.duration, abs=0.01)
    user.play_word(0)
    user.hears_from(transcript.words[0].start)


def test_deleting_asks_first_and_leaves_nothing(user):
    for name in "one.wav", "two.wav", "three.wav":
        user.transcribe(name, sentence())
    user.press("Delete")
    expect(user.page.get_by_role("dialog")).to_contain_text("Delete the transcript of “three.wav”?")
    user.press("Keep")
    user.press("Delete")
    user.page.keyboard.press("Escape")
    expect(user.rows).to_have_count(3)

    user.press("Delete")
    user.press(user.page.locator("#question .danger"))
    user.wait_for("two.wav")
    user.reload()
    expect(user.rows.locator("b")).to_have_text(["two.wav", "one.wav"])

    user.press(user.page.locator("#delete-all"))
    user.press(user.page.locator("#question .danger"))
    expect(user.page.get_by_text("Turn speech into text")).to_be_visible()
    assert user.stored() == [0, 0]


@once
def test_a_file_that_a_reload_cuts_off_can_be_transcribed_again(user, tiny):
    user.relay.hold_at = b'data: {"type": "playback"'
    user.choose({"talk.wav": sentence()})
    user.wait_until("activity.textContent.includes('Sending')")
    user.wait_until("import('./page/library.js').then(({ shown }) => shown.saved.file)")
    user.page.once("dialog", lambda dialog: dialog.accept())
    user.page.reload()
    user.relay.released.set()
    expect(user.status).to_contain_text("Not transcribed")
    user.press("Transcribe again")
    expect(user.words).to_have_text(texts(tiny.transcribe(sentence())))
    expect(user.rows).to_have_count(1)


@once
def test_a_file_that_has_gone_is_asked_for_again(user, tmp_path):
    (path := tmp_path / "talk.wav").write_bytes(sentence())
    user.page.set_input_files("#files", path)
    user.wait_for("talk.wav")
    path.unlink()
    user.choose({"moved.wav": sentence()}, "Transcribe again")
    user.wait_for("moved.wav")


@once
def test_a_deletion_reaches_other_tabs(user):
    user.transcribe("one.wav", sentence())
    user.reload()
    (other := User(user.page.context.new_page(), user.relay, True)).open()
    other.press("Delete")
    other.press(other.page.locator("#question .danger"))
    expect(user.rows).to_have_count(0)


@once
def test_full_storage_is_reported_and_a_deletion_makes_room(user):
    quota = {"origin": user.relay.url, "quotaSize": 1_150_000}  # the first file with its sound, but no second sound
    user.page.context.new_cdp_session(user.page).send("Storage.overrideQuotaForOrigin", quota)
    user.transcribe("first.wav", talk())
    user.reload()
    user.transcribe("second.wav", talk(3))
    expect(user.messages).to_contain_text(re.compile("storage is full, so .*“second.wav” will not be whole"))
    assert user.is_asked_before_leaving()
    transcript = user.saved_transcript()

    user.open_row(1)
    user.wait_for("first.wav")
    user.press("Delete")
    user.press(user.page.locator("#question .danger"))
    expect(user.messages).to_be_empty()
    user.reload()
    expect(user.words).to_have_text(texts(transcript))
    user.play_word(-1)
    user.hears_from(transcript.words[-1].start)
    user.choose({"second.wav": sentence()}, "Transcribe again")  # there was no room for the file itself
    expect(user.rows).to_have_count(2)


@once
def test_denied_storage_is_reported_and_the_page_still_works(user, tiny):
    user.page.add_init_script("""
        const deny = () => { throw new DOMException("Access is denied.", "SecurityError"); };
        IDBFactory.prototype.open = deny;
        for (const name of ["localStorage", "sessionStorage"]) Object.defineProperty(window, name, { get: deny });
    """)
    user.open()
    user.transcribe("talk.wav", sentence())
    expect(user.messages).to_contain_text("does not let the page keep anything")
    assert user.is_asked_before_leaving()
    assert user.saved_transcript() == tiny.transcribe(sentence())
    user.press("Delete")
    user.press(user.page.locator("#question .danger"))
    expect(user.rows).to_have_count(0)


def check_what_was_heard(user):
    heard = user.saved_transcript()
    expect(user.words).to_have_text(texts(heard))
    assert heard.words and user.copied() == heard.text
    for format in "txt", "tsv":
        assert user.save(format)[1].decode() == render(heard, format)
    for format in "srt", "vtt":
        cues = re.findall(r" --> .*\n((?:.+\n)+)", user.save(format)[1].decode())
        assert "".join("".join(cues).split()) == "".join(heard.text.split())
    user.play_word(-1)
    user.hears_from(heard.words[-1].start)
    return heard


def test_speech_is_kept_when_the_server_dies(user, server):
    user.dictate()
    user.relay.switch(None)
    expect(user.messages).to_contain_text("connection to the server was lost")
    heard = check_what_was_heard(user)

    user.relay.switch(server.port)
    user.reload()
    expect(user.words).to_have_text(texts(heard))
    user.press("Transcribe again")
    expect(user.rows).to_have_count(2)
    expect(user.status).not_to_contain_text("Stopped")
    user.wait_for("Dictation")
    assert user.saved_transcript().duration == pytest.approx(heard.duration, abs=0.01)


def test_a_file_that_is_stopped_halfway_keeps_what_was_heard(user, tiny):
    expected = tiny.transcribe(talk(3))
    user.relay.hold_at = f'"start": {expected.segments[-1].start}'.encode()
    user.choose({"talk.wav": talk(3)})
    expect(user.words.first).to_be_visible()
    user.press("Stop")
    expect(user.status).to_contain_text(re.compile(r"Stopped at .* of 1:\d\d"))
    user.relay.switch(None)
    heard = check_what_was_heard(user)
    assert heard.words == expected.words[: len(heard.words)] != expected.words


@once
def test_unfinished_files_have_the_servers_escapes_and_limits(user, sound):
    lines = [MARKUP, '=1+1 "a" & b', r"{\an8} -->"]
    short = transcript_of(*(segment(text, 3600 * hours + 0.25, None) for hours, text in enumerate(lines * 2)))
    show(user, short, sound, finished=False, name=MARKUP)
    expect(user.messages).to_contain_text(f"“{MARKUP}”: the connection to the server was lost")
    assert not user.page.locator("img[src=x]").count()
    assert user.saved_transcript() == short
    for format in FORMATS.keys() - {"json"}:
        timeless = [re.sub(r"(?<=\d --> ).*", "", x) for x in (user.save(format)[1].decode(), render(short, format))]
        assert timeless[0] == timeless[1]  # the server's cues linger

    long = transcript_of(segment("I " * 9 + "internationalisation " * 9 + "漢字漢字漢字漢字 " * 9, 0, None))
    show(user, long, sound, finished=False)
    cues = re.findall(r":(\d\d\.\d+) --> .*:(.*)\n((?:.+\n)+)", user.save("vtt")[1].decode())
    assert [word for *_, text in cues for word in text.split()] == texts(long)
    for start, end, text in cues:
        assert 0 < float(end) - float(start) <= LONGEST_CUE
        assert len(text.splitlines()) <= 2 and max(map(width, text.splitlines())) <= LINE_WIDTH


# Playing


def doubtful(count):
    """A word each second, of which every other one is doubtful."""
    whole = segment(" ".join(f"w{index}" for index in range(2 * count)), 0, None)
    words = tuple(replace(word, confidence=0.2 if index % 2 else 1) for index, word in enumerate(whole.words))
    return transcript_of(replace(whole, words=words))


def test_each_doubtful_word_is_checked_in_turn(user, sound):
    show(user, doubtful(5), sound)
    expect(user.page.locator(".doubtful")).to_have_text(["w1", "w3", "w5", "w7", "w9"])
    for step, start in enumerate([1, 3, 5, 7, 9, 1]):
        user.press(user.button(re.compile("to check")))
        expect(user.page.locator("#doubts")).to_have_text(f"{step % 5 + 1} of 5 to check")
        expect(user.page.locator(".checked")).to_have_text(f"w{start}")
        user.hears_from(start)
        user.page.evaluate("audio.currentTime += 3")  # as if it had played on
    user.play_word(6)
    user.press(user.button(re.compile("to check")))
    expect(user.page.locator(".checked")).to_have_text("w7")


@pytest.fixture(scope="module")
def long_mp3(tmp_path_factory):
    """25 minutes, whose bit rate leaps: silence with bursts of noise, and speech in the 18th minute."""
    samples, speech = silence(25 * 60), np.frombuffer(talk()[44:], "<i2") / 32768
    for minute in 1, 16.8:
        samples[round(minute * 60 * RATE) :][: 8 * RATE] = np.random.default_rng(0).normal(0, 0.1, 8 * RATE)
    samples[17 * 60 * RATE :][: speech.size] = speech
    path = save(samples, tmp_path_factory.mktemp("long") / "long.mp3", "-q:a 2 -compression_level 9")
    return path.read_bytes(), samples


LISTEN = """(rate) => {
    const context = new AudioContext({ sampleRate: rate }), tap = context.createScriptProcessor(4096, 1, 1);
    window.heard = [];
    tap.onaudioprocess = ({ inputBuffer }) => {
        for (const sample of inputBuffer.getChannelData(0)) if (heard.length || sample) heard.push(sample);
    };
    context.createMediaElementSource(audio).connect(tap).connect(context.destination);
}"""


@once
def test_a_word_plays_exactly_in_a_long_mp3_of_variable_bit_rate(user, long_mp3):
    data, samples = long_mp3
    user.transcribe("long.mp3", data)
    words = user.saved_transcript().words
    sounding = [index for index, x in enumerate(words) if x.start > 1021 and samples[round((x.start - 0.08) * RATE)]]
    word = words[index := sounding[len(sounding) // 2]]
    user.page.evaluate(LISTEN, RATE)
    user.play_word(index)
    user.wait_until(f"heard.length > {RATE // 2}")

    heard, first = np.array(user.page.evaluate("heard")[: RATE // 2]), round((word.start - 4) * RATE)
    began = (first + np.correlate(samples[first:][: 8 * RATE], heard).argmax()) / RATE
    assert began == pytest.approx(word.start - 0.08, abs=0.04)  # a frame is 0.036 s
    size = user.page.evaluate("import('./page/library.js').then(({ shown }) => shown.sound.size)")
    assert size < samples.nbytes / 12


@once
def test_a_format_that_browsers_lack_plays_too(user):
    user.transcribe("talk.wma", ffmpeg("-i", "-", "-c:a", "wmav2", "-f", "asf", "-", data=sentence()))
    last = user.saved_transcript().words[-1]
    user.play_word(-1)
    user.hears_from(last.start)


def test_space_pauses_after_any_control(user, sound):
    show(user, doubtful(10), sound)
    state = "[doubts.textContent, save.open, options.open]"
    controls = [user.button(re.compile("to check")), user.button("Copy"), user.page.locator("#save > summary")]
    for control in [*controls, user.page.locator("#seek"), user.page.locator("#options > summary")]:
        user.play_word(1)
        user.hears_from(1)
        user.press(control)
        before = user.page.evaluate(state)
        for name in "Play", "Pause", "Play":
            user.page.keyboard.press("Space")
            expect(user.page.locator("#play"), f"after {control}").to_have_accessible_name(name)
        assert user.page.evaluate(state) == before
        user.page.keyboard.press("Escape")

    user.type_names("Ada")
    user.page.keyboard.press("Space")
    expect(user.page.locator("#vocabulary")).to_have_value("Ada ")
    assert user.page.evaluate("audio.paused")


@pytest.mark.parametrize("user", ["keyboard"], indirect=True)
def test_the_keyboard_reaches_play_and_every_word(user, sound):
    show(user, transcript_of(*(segment(f"a{row} b{row}", row / 4, None) for row in range(80))), sound)
    user.reload()
    user.wait_for("call.wav")
    stops = []
    while "a0" not in stops:
        user.page.keyboard.press("Tab")
        stops.append(user.page.evaluate("document.activeElement.id || document.activeElement.textContent"))
    assert stops.index("play") <= 10 and len(stops) <= 16
    for key, word in (
        ("ArrowRight", "b0"),
        ("ArrowDown", "a1"),
        ("End", "b79"),
        ("ArrowUp", "a78"),
        ("ArrowLeft", "b77"),
    ):
        user.page.keyboard.press(key)
        expect(user.page.locator(":focus")).to_have_text(word)
        assert in_view(user.page.locator(":focus"))

    user.reach(user.button("Copy"))
    user.page.keyboard.press("Space")  # in silence, it presses a control that Tab has reached
    expect(user.button("Copied")).to_be_visible()
    user.reach(user.page.locator("#seek"))
    user.page.keyboard.press("ArrowRight")
    expect(user.page.locator("#time")).to_contain_text("0:05 /")


@once
def test_lost_speech_stays_shown_and_channels_that_overlap_are_followed(user, sound):
    show(user, replace(CALL, text="", segments=()), sound, name="lost.wav")
    expect(user.status).to_contain_text("No words recognized")
    show(user, CALL, sound)
    user.reload()
    notes = user.page.locator("#notes")
    expect(notes).to_contain_text("cut off at 0:08 to 0:10, 0:25 for an unknown length")
    expect(notes).to_contain_text("not recognized at 0:12 to 0:19")
    user.press("0:12 to 0:19")
    user.hears_from(12)

    user.press("Pause")
    expect(user.page.locator(".segment small")).to_have_text(["ch. 0", "ch. 1"])
    for time, spoken in (1.2, ["We"]), (2.6, ["should", "Ja,"]), (5.2, ["Monday"]), (9, ["morning."]):
        user.page.evaluate("(time) => (audio.currentTime = time)", time)
        expect(user.page.locator(".current")).to_have_text(spoken)


# Options and jobs


def test_a_language_that_the_model_lacks_gets_a_message(user):
    user.select("model", "whisper-tiny")
    user.select("language", "Chinese")
    user.select("model", "parakeet-v3")
    expect(user.messages).to_contain_text("parakeet-v3 has no Chinese, so the language is now Automatic")
    assert in_view(user.messages)
    expect(user.page.locator("#language")).to_have_value("auto")


def test_a_result_names_its_model_and_is_transcribed_again_with_names_as_in_a_file(user, tiny, tmp_path):
    plain = tiny.transcribe(sentence())
    name = " ".join(texts(plain)[:2]).title()
    names = "\n".join(["# mine", *(f"Name{index}x" for index in range(1100)), f"Kowloon; {name}; Carpanedo"])
    (tmp_path / "names.txt").write_text(names, "utf-8")
    expected = tiny.transcribe(sentence(), vocabulary=tg.formats.read_vocabulary(tmp_path / "names.txt"))
    assert expected.text != plain.text

    user.transcribe("talk.wav", sentence())
    expect(user.status).to_contain_text("tiny.gguf")
    user.type_names(names)
    user.reload()
    user.select("model", "other.gguf")
    user.press("Transcribe again with these")
    expect(user.status).to_contain_text(re.compile("words.*other.gguf · with names"))
    expect(user.words).to_have_text(texts(expected))
    user.open_row(1)
    expect(user.words).to_have_text(texts(plain))
    expect(user.status).to_contain_text("tiny.gguf")


@once
def test_a_dictation_takes_any_number_of_names(user):
    sent, names = [], ";".join(f"Name{index}x" for index in range(8000))
    user.page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent.append(frame)))
    user.type_names(names)
    user.dictate()
    assert json.loads(sent[0]) == {"vocabulary": names}


def test_a_minute_shows_progress_and_dropped_files_queue(user, tiny):
    minute = wav(talk(3)[44:][: 2 * 60 * RATE])
    expected = tiny.transcribe(minute)
    user.relay.hold_at = f'"start": {expected.segments[-1].start}'.encode()
    (user.drop if user.touches else user.choose)({"minute.wav": minute, "bad.wav": b"no", "short.wav": sentence()})
    expect(user.page.locator("#activity")).to_contain_text(re.compile(r"minute.wav0:[1-5]\d of 1:00"))
    assert 0 < user.page.evaluate("progress.value") < 1 and in_view(user.page.locator("#progress"))
    expect(user.page.locator("#library-summary")).to_have_text("3 · 2 waiting")
    user.play_word(0)
    user.hears_from(expected.words[0].start)

    user.relay.released.set()
    expect(user.rows.locator(".state")).to_have_text([re.compile(r"^0:0\d$"), "1:00"])
    expect(user.messages).to_contain_text("bad.wav")
    expect(user.words).to_have_text(texts(expected))
    user.play_word(-1)  # in sound that came after playing began
    user.hears_from(expected.words[-1].start)
    user.open_row(0)
    expect(user.words).to_have_text(texts(tiny.transcribe(sentence())))


def test_stop_and_messages_stay_in_view_in_a_long_dictation(user):
    sockets = []
    user.page.route_web_socket("**/live?*", lambda socket: sockets.append(socket))
    user.open()
    user.press("Speak")
    expect(user.page.locator("#activity")).to_contain_text("Dictation")
    for start in range(0, 120, 6):
        words = json.loads(render(transcript_of(segment("six words go on each line.", start, None)), "json"))
        update = {"type": "update", "final": "", "draft": f" draft {start}", "words": words["segments"][0]["words"]}
        sockets[0].send(json.dumps(update))
        expect(user.page.locator("#draft")).to_have_text(update["draft"])
    assert user.page.evaluate("scrollY") > 0
    assert in_view(user.button("Stop")) and in_view(user.page.locator("#draft"))

    user.press("Stop")
    expect(user.page.locator("#activity")).to_contain_text("Finishing")
    user.press("Stop")  # this server never answers
    user.wait_for("Dictation")
    user.page.evaluate("scrollTo(0, document.body.scrollHeight)")
    user.drop({"notes.txt": b"no sound"})
    expect(user.messages).to_contain_text("is not audio")
    assert in_view(user.messages)
    assert user.page.evaluate("scrollY") > 0
    assert user.copied().endswith("each line. draft 114")  # what had not settled is kept too


def test_a_server_that_is_down_or_wants_a_key_is_named_as_the_cause(user, locked_server):
    def unlock(key):
        user.reach(user.page.get_by_label("API key").and_(user.page.locator("input"))).focus()
        user.page.keyboard.insert_text(key)
        user.press("Unlock")

    user.relay.switch(None)
    user.press("Speak")
    expect(user.messages).to_contain_text("The server cannot be reached")
    user.choose({"talk.wav": sentence()})
    expect(user.status).to_contain_text("Waiting")

    user.relay.switch(locked_server.port)
    user.press("Try again")
    user.press("Not now")
    expect(user.messages).to_contain_text("This server needs its API key")
    user.press("Try again")
    unlock("鍵")
    expect(user.page.get_by_text("That is not the key")).to_be_visible()
    unlock(KEY)
    user.wait_for("talk.wav")
    expect(user.words.first).to_be_visible()

    user.reload()
    user.press("Speak")
    expect(user.page.locator("#activity")).to_contain_text("Dictation0:01")
    user.press("Stop")
    user.wait_for("Dictation")
    expect(user.messages).to_be_empty()
