"""`updn ask` and `updn app`."""

import json

from helpers import free_port
from PIL import Image

import updn

QUESTIONS = ["What color is the cup?", "Which color does this <b>cup</b> have $x^$?"]


def test_ask_answers_and_plots(run, world, tmp_path, cli):
    results = json.loads(cli("ask", run, world.photos / "61.png", *QUESTIONS, "--plot", tmp_path / "a.png", "--json"))
    assert [one["question"] for one in results] == QUESTIONS and results[0]["answers"][0]["answer"] == "green"
    assert Image.open(tmp_path / "a.png").width == 960
    assert cli("ask", run, world.photos / "60.png", QUESTIONS[0]).splitlines()[1].endswith("red")


def test_ask_explains_bad_input(run, world, options, tmp_path, cli):
    photo = world.photos / "0.png"
    assert "question is empty" in cli("ask", run, photo, " ", fails=True)
    assert "gone.jpg: no such file" in cli("ask", run, tmp_path / "gone.jpg", "What?", fails=True)
    assert "would overwrite the photo" in cli("ask", run, photo, "What?", "--plot", photo, fails=True)
    assert "not a saved model" in cli("ask", tmp_path, photo, "What?", fails=True)
    updn.train(**options, output=tmp_path / "imported")
    assert "can't be extracted from a photo" in cli("ask", tmp_path / "imported", photo, "What?", fails=True)


def test_the_app_in_a_browser(run, world, page):
    app = updn.launch_app(run, free_port(), block=False)
    try:
        assert app.local_url.startswith("http://127.0.0.1:") and not app.analytics_enabled
        page.goto(app.local_url)
        page.get_by_role("button", name="Ask").click()
        page.get_by_text("Drop in a photo first.").wait_for()
        page.locator("input[type=file]").set_input_files(world.photos / "61.png")
        page.locator("img[src*='61.png']").wait_for()
        page.locator("textarea").fill("\n".join(QUESTIONS))
        page.get_by_role("button", name="Ask").click()
        page.locator("figure.answer").nth(1).wait_for()
        first, second = page.locator("figure.answer").all_inner_texts()
        assert first.split()[5] == "green" and second.startswith(QUESTIONS[1])
        assert page.locator("figure.answer img").count() == 2 and page.outside == []
    finally:
        app.close()
