"""The report, as a browser shows it."""

import json
import re
import shutil

import pytest
from helpers import records, write_jsonl, write_store
from studying import read

import updn
from updn import UpdnError


@pytest.fixture(scope="module")
def report(study, world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return updn.write_report(study, folder / "report.html", world.photos, figures=folder / "figures")


def text_of(path):
    return " ".join(re.sub(r"<[^>]+>", "", path.read_text("utf-8")).split())


def test_the_page_explains_itself_on_a_phone_and_in_the_dark(report, study, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(report.as_uri())
    results = read(study / "study.json")["results"]
    best = max(results, key=lambda one: [one["figures"][name]["mean"] for name in ("worse", "test")])
    assert page.locator(".verdict li").first.inner_text().startswith(f"{best['model']} ")
    assert "(against gat)" in page.content() and not page.outside and str(study) not in page.content()
    captions = page.locator("figcaption, .how, dd").all_inner_texts()
    assert len(captions) == len(set(captions))
    explained = set(page.locator("dd").all_inner_texts())
    headings = page.locator("table:not(.text) :is(thead th:not(:first-child), .controls th)")
    assert set(headings.evaluate_all("all => all.map(one => one.firstChild.title)")) <= explained
    colours = page.locator("th:has(.dot)").evaluate_all(
        "all => all.map(one => one.innerText + one.firstChild.style.background)"
    )
    assert len(set(colours)) == len(results)

    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    labels = page.locator("svg text:not(:empty)")
    assert (
        min(
            labels.evaluate_all(
                "all => all.map(one => one.getBoundingClientRect()).map(b => b.width && b.height || 99)"
            )
        )
        >= 5
    )
    assert (
        min(page.locator("svg").evaluate_all("all => all.map(one => one.clientWidth / one.width.baseVal.value)")) > 0.95
    )
    assert labels.first.evaluate("one => getComputedStyle(one).fill") == "rgb(228, 230, 234)"
    page.locator(".scroll").first.evaluate("one => one.scrollLeft = 200")
    assert page.locator("tbody th").first.bounding_box()["x"] == 16


def test_the_error_browser_filters(report, study, page):
    page.goto(report.as_uri())
    shown = page.locator(".card .question").all_inner_texts()
    assert len(set(shown)) == len(shown) == 12
    assert page.evaluate("[...document.images].every(one => one.src.startsWith('data:') && one.naturalWidth > 0)")
    page.get_by_label("Model").first.select_option(label="gat")
    page.get_by_label("Answer type").select_option("yes/no")
    page.get_by_label("Right or wrong").select_option("wrong")
    accuracy = read(next(study.rglob("gat/seed0/results.json")))["splits"]["test"]["by_answer_type"]["yes/no"]
    assert f"of {round(20 - accuracy / 5)} that match" in page.locator(".count").inner_text()
    assert not page.locator(".card .right").count()
    page.get_by_label("Right or wrong").select_option("")
    page.get_by_label("Text in").fill(" BALL ")
    cards = page.locator(".card").all_inner_texts()
    assert cards and all("ball" in card and "%" in card and "References" in card for card in cards)


def test_figures_are_written_for_a_paper_and_replace_only_their_own(report, run, tmp_path):
    folder = report.parent / "figures"
    charts = {path.stem.rpartition("-")[2] for path in folder.glob("*.pdf") if path.read_bytes().startswith(b"%PDF")}
    assert charts == {"accuracy", "differences", "priors", "similarity", "lengths", "curves"}
    assert "plain+lmh" in next(folder.glob("*-accuracy.svg")).read_text() and len([*folder.glob("*.svg")]) == 6
    (tmp_path / "tables.tex").write_text("mine")
    with pytest.raises(UpdnError, match=r"tables\.tex exists"):
        updn.write_report(run, tmp_path / "report.html", figures=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["tables.tex"]


def test_a_page_replaces_only_a_report_and_holds_no_photo_or_question_unasked(run, report, tmp_path, cli):
    (output := tmp_path / "index.html").write_text("mine")
    assert "exists" in cli("report", run, "--output", output, fails=True) and output.read_text() == "mine"
    cli("report", run, "--output", shutil.copy(report, output))
    page = output.read_text()
    assert "only if --images is given" in page and "data:image" not in page and not re.search(r"(ball|cup|hat)\?", page)


def test_the_verdict_follows_the_figures(tmp_path, world, run):
    rows = [json.loads(line) for line in (world.data / "test.jsonl").read_text().splitlines()]

    def verdict(**wrong):
        for name, every in wrong.items():
            answers = [row | {"answer": "x"} if row in rows[::every] else row for row in rows]
            write_jsonl(
                tmp_path / f"{name}.jsonl", [{key: row[key] for key in ("question_id", "answer")} for row in answers]
            )
        return text_of(
            updn.write_report([tmp_path / f"{name}.jsonl" for name in wrong], tmp_path / "r.html", data=world.data)
        )

    text = verdict(poor=2, good=60)
    assert "good is the best of 2 models" in text and "leads poor by 48.3 points" in text
    assert "ahead beyond noise on the test" in text and "It beats guessing on the test." in text and "photo can" in text
    text = verdict(never=1, also=1)
    assert "ties for best" in text and "is within noise" in text and "is worse than guessing" in text
    assert "It uses the photo." in text_of(updn.write_report(run, tmp_path / "r.html"))


def test_runs_from_different_stores_are_not_seeds_of_one_model(options, tmp_path):
    other = write_store(tmp_path / "store", range(80), counts=(4,))
    for seed, store in enumerate([options["features"], options["features"], other]):
        updn.train(**options | {"features": store, "seed": seed, "epochs": 1, "output": tmp_path / "runs" / str(seed)})
    models = updn.compare([tmp_path / "runs"])["models"]
    assert [(one["name"][:11], one["seeds"]) for one in models] == [("gat (store=", 2), ("gat (store=", 1)]
    shutil.rmtree(other)
    write_store(other, range(80), counts=(5,))
    text = text_of(updn.write_report(tmp_path / "runs", tmp_path / "r.html"))
    assert (
        "of 2 models" in text and "has been rebuilt" in text and not [*(tmp_path / "runs" / "2").rglob("probes.json")]
    )


def test_it_says_what_it_lacks_and_keeps_text_as_text(run_copy, world, tmp_path, page):
    shutil.rmtree(run_copy / "private")
    record = read(run_copy / "results.json")
    record["data"]["name"] = record["variant"] = attack = "</script><script>document.title='x'</script><b>$x$"
    (run_copy / "results.json").write_text(json.dumps(record))
    page.goto(updn.write_report(run_copy, tmp_path / "report.html", world.photos).as_uri())
    assert attack in page.locator("h2").inner_text() and not page.locator("b").count() and page.title() != "x"
    assert "no private folder" in page.locator(".left-out", has_text="error browser").inner_text()
    assert page.locator("svg").count() == 3 and str(tmp_path) not in page.content()

    data = write_jsonl(tmp_path / "test.jsonl", [row | {"question": attack} for row in records(range(2))])
    answers = write_jsonl(
        tmp_path / "a.jsonl", [{"question_id": r["question_id"], "answer": attack} for r in records(range(2))]
    )
    page.goto(updn.write_report(answers, tmp_path / "report.html", world.photos, data=data).as_uri())
    assert page.locator(".question").all_inner_texts() == [attack] * 6 and not page.locator("b").count()
