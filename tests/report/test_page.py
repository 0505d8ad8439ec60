from dataclasses import replace

import pytest
from playwright.sync_api import expect

from claimsift.evaluation.comparison import compare_runs
from claimsift.report.page import write_report


@pytest.fixture
def open_report(browser, tmp_path):
    """Open the report of a result. A script error, console message or request for another URL fails the test."""
    page, path, failures = browser.new_page(offline=True), tmp_path / "report.html", []
    page.on("pageerror", lambda error: failures.append(error))
    page.on("console", lambda message: failures.append(message.text))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or failures.append(request.url))

    def open_page(result):
        write_report(result, path)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert failures == []


def get_listed_ids(page):
    return page.locator("#rows td:first-child small").all_text_contents()


def test_page_filters_claims_by_confusion_matrix_cell(open_report, run):
    page = open_report(run)
    page.get_by_title("gold RIPE, verdict UNRIPE").click()
    assert get_listed_ids(page) == ["claim-0", "claim-15"]
    page.click("#selection")
    expect(page.locator("#count")).to_have_text("1–25 of 30")
    page.click("#next")
    assert get_listed_ids(page)[0] == "claim-25"


def test_page_filters_by_errors_and_cause_and_sorts_by_confidence(open_report, run):
    page = open_report(run)
    errors = sorted(run.verdicts[::5], key=lambda verdict: -verdict.confidence)
    page.check("#errors")
    page.select_option("#order", label="Most confident first")
    assert get_listed_ids(page) == [verdict.id for verdict in errors]
    page.get_by_role("button", name="not read").click()
    assert get_listed_ids(page) == [verdict.id for verdict in errors]


def test_page_opens_the_explanation_of_a_search_result(open_report, run):
    page = open_report(run)
    page.fill("#search", "PEAR 17")
    page.click("#rows button")
    expect(page.get_by_role("dialog")).to_contain_text("Verdict on claim-17")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_page_filters_disagreements_and_shows_arms_side_by_side(open_report, comparison):
    page = open_report(comparison)
    page.check("#disagreements")
    assert get_listed_ids(page) == [flip.id for flip in comparison.contrasts[0].flips]
    page.get_by_role("button", name="market").click()
    page.locator("[title='gold RIPE, verdict UNRIPE']:visible").click()
    assert get_listed_ids(page) == ["claim-6", "claim-21"]
    page.locator("#rows button").first.click()
    expect(page.locator("#views h2")).to_have_text(["orchardfruit · tiny-model", "marketfruit · tiny-model"])


@pytest.mark.filterwarnings("ignore:constrained_layout")
@pytest.mark.parametrize("result", ["markup_run", "markup_comparison"])
def test_page_escapes_script_tags(open_report, request, result):
    page = open_report(request.getfixturevalue(result))
    page.locator("#rows button").first.click()
    for selector in ("#rows", "#views", "#overview", "#error-analysis"):
        expect(page.locator(selector)).to_contain_text("<script>window.ran=1</script>")
    assert page.evaluate("window.ran") is None


def test_page_supports_a_run_without_gold_or_evidence(open_report, unlabelled_run):
    page = open_report(unlabelled_run)
    expect(page.locator("#error-analysis")).to_have_count(0)
    page.click("#rows button")
    expect(page.get_by_role("dialog")).to_contain_text("80.0%")


def test_page_dom_stays_small_with_ten_thousand_claims(open_report, unlabelled_run):
    verdicts = tuple(replace(unlabelled_run.verdicts[0], id=f"text-{n}", gold_label="ham") for n in range(10_000))
    page = open_report(replace(unlabelled_run, verdicts=verdicts))
    expect(page.locator("#count")).to_have_text("1–25 of 10,000")
    page.fill("#search", "text-9999")
    page.click("#rows button")
    expect(page.get_by_role("dialog")).to_contain_text("Verdict on text-9999")
    page.keyboard.press("Escape")
    page.fill("#search", "")
    assert page.locator("*").count() < 1000


def test_page_highlights_article_sentences_and_opens_their_explanations(open_report, unlabelled_run, verdict):
    labels = ["SUPPORTS", "REFUTES", "NOT_ENOUGH_INFO"]
    sentences = tuple(
        replace(
            verdict,
            id=f"sentence-{n}",
            text=f"Sentence <{n}>.",
            label=label,
            probabilities={label: 0.9},
            gold_label=None,
            paragraph=n // 2,
        )
        for n, label in enumerate(labels)
    )
    page = open_report(replace(unlabelled_run, labels=tuple(labels), verdicts=sentences))
    expect(page.locator("#article p")).to_have_text(["Sentence <0>. Sentence <1>.", "Sentence <2>."])
    page.click("#article p .bad")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Sentence <1>.")
    dialog.get_by_text("Shared prefix of prompts").click()
    expect(dialog.get_by_text("Is the fruit ripe?")).to_be_visible()
    dialog.get_by_role("button", name="Close").click()
    expect(dialog).to_be_hidden()


def test_page_restores_state_from_the_url_and_history(open_report, run):
    page = open_report(run)
    page.check("#errors")
    page.select_option("#verdict", "UNRIPE")
    page.select_option("#order", label="Least confident first")
    listed_ids, dialog = get_listed_ids(page), page.get_by_role("dialog")
    page.locator("#rows button").first.click()
    expect(dialog).to_be_visible()
    page.reload()
    expect(dialog).to_contain_text(f"Verdict on {listed_ids[0]}")
    page.go_back()
    expect(dialog).to_be_hidden()
    assert (get_listed_ids(page), page.is_checked("#errors"), page.input_value("#verdict")) == (
        listed_ids,
        True,
        "UNRIPE",
    )
    assert sorted(listed_ids) == ["claim-0", "claim-15"]


def test_page_ranks_an_exact_id_first_and_filters_by_flag(open_report, run):
    flagged = tuple(replace(verdict, weak_match=verdict.id == "claim-7") for verdict in reversed(run.verdicts))
    page = open_report(replace(run, verdicts=flagged))
    page.fill("#search", "Claim-1")
    assert get_listed_ids(page)[:2] == ["claim-1", "claim-19"]
    page.fill("#search", "")
    page.select_option("#flag", "weak match")
    assert get_listed_ids(page) == ["claim-7"]


@pytest.mark.parametrize(("width", "by_keyboard"), [(1280, False), (390, True)])
def test_page_controls_work_with_five_arms(open_report, run, tmp_path, width, by_keyboard):
    def edit_prompts(verdict):
        prompts = tuple(replace(prompt, text=prompt.text.replace("ripe?", "ready?")) for prompt in verdict.prompts)
        return replace(verdict, prompts=prompts, label="UNCLEAR")

    other = replace(run, verdicts=tuple(map(edit_prompts, run.verdicts)))
    names = ["ready", "selector=balanced,demonstrations=4", "c", "d"]
    page = open_report(compare_runs([run, *(replace(other, name=name) for name in names)]))
    page.set_viewport_size({"width": width, "height": 850})

    def activate_control(control, key="Enter"):
        if by_keyboard:
            control.press(key)
        else:
            control.click()

    for link in page.locator("nav a").all():
        activate_control(link)
        expect(page.locator(link.get_attribute("href"))).to_be_in_viewport()
    activate_control(page.locator("#next"))
    expect(page.locator("#count")).to_have_text("26–30 of 30")
    activate_control(page.locator("#previous"))
    for checkbox, count in (("#disagreements", 20), ("#errors", 30)):
        activate_control(page.locator(checkbox), "Space")
        assert 0 < len(get_listed_ids(page)) <= count
    for arm in page.locator("[data-arm]").all():
        activate_control(arm)
        for button in page.locator(".error-analysis button:visible:enabled").all():
            activate_control(button)
            assert str(len(get_listed_ids(page))) in button.inner_text()
    activate_control(page.locator("#selection"))
    expect(page.locator("#count")).to_have_text("1–25 of 30")
    assert page.locator("#rows td").last.bounding_box()["x"] < width
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.screenshot(path=tmp_path / "page.png", full_page=True)

    activate_control(row := page.locator("#rows button").first)
    dialog = page.get_by_role("dialog")
    expect(dialog.locator(".cs-good", has_text="Is the fruit ready?").first).to_be_visible()
    page.screenshot(path=tmp_path / "dialog.png")
    for heading in dialog.locator("article").last.locator("summary").all():
        was_open = heading.evaluate("summary => summary.parentElement.open")
        activate_control(heading)
        assert heading.evaluate("summary => summary.parentElement.open") != was_open
    activate_control(dialog.get_by_role("button", name="Close"))
    expect(dialog).to_be_hidden()
    expect(row).to_be_focused()
