"""`updn app`: the page in a browser, and `POST /answer`."""

import base64
import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pillow_heif
import pytest
from helpers import color_of, photo

import updn
from updn.inference import server

COLOR = "What color is the cup?"
MARKUP = "Which color does this <b>cup</b> have?"


@pytest.fixture(scope="module")
def app(run):
    app = updn.launch_app(run, 0, block=False)
    yield app
    app.close()


def post(app, body, **headers):
    content = json.dumps(body).encode() if isinstance(body, dict) else body
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(app.local_url + "answer", content, headers)) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def hub_json(path, question=COLOR, **parameters):
    inputs = {"image": base64.b64encode(path.read_bytes()).decode(), "question": question}
    return {"inputs": inputs, "parameters": parameters}


def test_eight_clients_get_their_own_answers(app, run, world):
    assert app.local_url.startswith("http://127.0.0.1:")
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda n: post(app, hub_json(world.photos / f"{n}.png", top_k=1 + n % 4)), range(16)))
    assert [(status, best[0]["answer"], len(best)) for status, best in found] == [
        (200, color_of(n), 1 + n % 4) for n in range(16)
    ]
    (asked,) = updn.ask(run, world.photos / "3.png", COLOR, top_k=4)
    assert [one["score"] for one in found[3][1]] == pytest.approx([one["score"] for one in asked["answers"]], abs=1e-3)
    assert "does not know" in post(app, hub_json(world.photos / "3.png", "Welche Farbe?"))[1][0]["note"]


def test_bad_requests_get_the_reason(app, world, monkeypatch):
    path = world.photos / "0.png"
    good = hub_json(path)
    for body, reason in [
        (b"{", "Send"),
        (b'{"inputs": {"image": "\xff", "question": "What?"}}', "Send"),
        ({"inputs": {"question": COLOR}}, "`image`"),
        ({"inputs": {"image": str(path), "question": COLOR}}, "A path or a URL is not taken"),
        ({"inputs": {"image": app.local_url, "question": COLOR}}, "A path or a URL is not taken"),
        (hub_json(world.data / "test.jsonl"), "not a photo"),
        (hub_json(path, "???"), "no words"),
        (hub_json(path, "what " * 3000), "over the limit"),
        (hub_json(path, top_k=0), "top_k"),
        (hub_json(path, top_k="2"), "top_k"),
        (hub_json(path, topk=2), "topk"),
    ]:
        status, text = post(app, body)
        assert status == 400 and reason in json.loads(text)["error"], (body, text)
    assert post(app, good, Host="other.invalid")[0] == 400
    assert post(app, good, **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    monkeypatch.setattr(server, "MAX_BODY", 1_000_000)
    for oversized in b" " * 8_000_000, iter([b" " * 1_000_000] * 8):  # With and without a stated length.
        status, text = post(app, oversized)
        assert status == 413 and "1 MB" in text
    assert post(app, good)[0] == 200


def test_a_taken_port_is_a_message(app, run, cli):
    assert "another --port" in cli("app", run, "--port", app.local_url.strip("/").rpartition(":")[2], fails=True)


def test_the_page(app, world, page, tmp_path):
    def ask(text):
        page.locator("textarea").fill(text)
        page.get_by_role("button", name="Ask").click()

    def choose(path):
        page.locator("input[type=file]").set_input_files(path)

    page.goto(app.local_url)
    answers = page.locator("figure.answer")
    ask(COLOR)
    page.get_by_text("Drop in a photo first.").wait_for()

    choose(world.photos / "61.png")
    ask(f"{COLOR}\n???\n{MARKUP}")
    answers.nth(1).wait_for()
    first, second = answers.all_inner_texts()
    assert first.split()[5] == "green" and second.startswith(MARKUP) and answers.locator("img").count() == 2
    assert "“???”" in page.get_by_role("alert").inner_text() and "score" in page.locator("#answers").inner_text()

    (tmp_path / "text.jpg").write_text("Not a photo.")
    choose(tmp_path / "text.jpg")
    page.get_by_text("not a photo").wait_for()
    assert answers.count() == 0 and page.locator("#preview").is_hidden()

    page.set_viewport_size({"width": 360, "height": 560})
    pillow_heif.from_pillow(photo(62)).save(tmp_path / "phone.heic")
    choose(tmp_path / "phone.heic")
    page.locator("#preview").wait_for()
    ask(COLOR)
    best = answers.locator(".bar").first
    assert best.inner_text().split()[0] == "blue" and 0 < best.bounding_box()["y"] < 520
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    choose(world.photos / "60.png")
    assert answers.count() == 0 and page.outside == []
