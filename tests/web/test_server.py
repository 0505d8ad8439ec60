import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from playwright.sync_api import expect

from claimsift import InputError, Verifier, serve
from claimsift.data.bundled import SAMPLE

TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def server_verifier(tiny_model, tmp_path_factory):
    settings = {"model": tiny_model, "precision": "fp32", "reranker": "none", "folds": 3, "examples": 3}
    return Verifier(SAMPLE["evidence"], SAMPLE["train"], workdir=tmp_path_factory.mktemp("server"), **settings)


@pytest.fixture(scope="module")
def workbench(server_verifier):
    workbench = serve(server_verifier, port=0)
    yield workbench
    workbench.close()


@pytest.fixture
def send_request(workbench):
    def send_request(method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # ignore proxy settings
            return session.request(method, workbench.url + path, timeout=TIMEOUT_SECONDS, **options)

    return send_request


@pytest.mark.parametrize(("viewport_width", "use_keyboard"), [(1280, False), (390, True)])
def test_page_controls_update_result(server_verifier, workbench, browser, tmp_path, viewport_width, use_keyboard):
    page = browser.new_page(viewport={"width": viewport_width, "height": 850})
    requested_urls = []
    page.on("requestfinished", lambda request: requested_urls.append(request.url))
    page.goto(workbench.url)
    result = page.locator("#result")

    def get_textbox(name):
        return page.get_by_role("textbox", name=name)

    def press_button(name, expected_text=None):
        button = page.get_by_role("button", name=name)
        if use_keyboard:
            button.press("Enter")
        else:
            button.click()
        if expected_text:
            expect(result).to_contain_text(expected_text, timeout=TIMEOUT_SECONDS * 1000)

    def select_option(name, option):
        dropdown = page.get_by_label(name, exact=True)
        options = page.get_by_role("option")
        dropdown.focus()
        expect(options.first).to_be_visible()  # type only after the option list has opened
        dropdown.fill(option)
        if use_keyboard:
            dropdown.press("Enter")
        else:
            options.filter(has_text=option).first.click()
        expect(options).to_have_count(0)
        expect(dropdown).to_have_value(option)
        dropdown.blur()

    selected_claim = server_verifier.list_claim_texts()[0]
    select_option("Select a claim", selected_claim)
    expect(result).to_contain_text(selected_claim, timeout=TIMEOUT_SECONDS * 1000)
    get_textbox("Claim").fill("<b>Seas</b> rise.")
    get_textbox("Claim").press("Enter")
    expect(result).to_contain_text("<b>Seas</b> rise.")

    press_button("Evidence and demonstrations")
    press_button("Fill in from retrieval")
    expect(get_textbox("Demonstrations")).not_to_be_empty()
    get_textbox("Evidence").fill("Tides come in.")
    get_textbox("Demonstrations").fill("nonsense: Ice melts.")
    press_button("Check", "The label 'nonsense' is unknown")
    get_textbox("Demonstrations").fill("refutes: Ice never melts.")
    press_button("Check", "Claim: Ice never melts.")
    expect(result).to_contain_text("Evidence: Tides come in.")

    press_button("Template and label words")
    press_button("Quick A/B test", "Edit the template")
    select_option("Start from", "chat")
    expect(get_textbox("Template")).to_have_value(server_verifier.get_template_sources()["chat"])
    select_option("Start from", "stance")
    stance_source = server_verifier.get_template_sources()["stance"]
    expect(get_textbox("Template")).to_have_value(stance_source)
    get_textbox("Template").fill(stance_source.replace('"True"', '"Right"'))
    press_button("Test on the claim", "'Right'")
    expect(result).to_be_in_viewport()
    if viewport_width > 800:  # the two-column layout keeps the editor visible beside the result
        expect(get_textbox("Template")).to_be_in_viewport(ratio=0.5)
    page.screenshot(path=tmp_path / "workbench.png")
    press_button("Quick A/B test", "edited against defaults")
    get_textbox("File name").fill("../outside")
    press_button("Save the template", "is invalid")
    get_textbox("File name").fill("mine")
    press_button("Save the template", "Saved.")
    assert '"Right"' in (server_verifier.workdir / "templates/mine.jinja").read_text()

    press_button("Pinned claims")
    select_option("Expected label", "REFUTES")
    press_button("Pin the claim", "REFUTES")
    press_button("Evaluate all pins", "edited")
    press_button("Unpin", "No claims are pinned.")
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport_width
    assert [url for url in requested_urls if not url.startswith(workbench.url)] == []
    page.close()


def test_check_endpoint_matches_python_api_with_concurrent_clients(send_request, fast_settings, tmp_path):
    claims = [f"The glacier lost {number} metres." for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda claim: send_request("POST", "api/check", json={"claim": claim}), claims))
    reference_verifier = Verifier(SAMPLE["evidence"], SAMPLE["train"], workdir=tmp_path, **fast_settings)
    for claim, response in zip(claims, responses, strict=True):
        expected = reference_verifier.check(claim)
        assert response.json()["label"] == expected.label
        assert response.json()["confidence"] == pytest.approx(expected.confidence, abs=1e-3)


def test_check_endpoint_rejects_blank_claim(send_request):
    response = send_request("POST", "api/check", json={"claim": " "})
    assert response.status_code == 422
    assert response.json() == {"detail": "check: the claim is empty. Give it some text."}


@pytest.mark.parametrize("path", ["api/check", "gradio_api/queue/join"])
@pytest.mark.parametrize(
    "headers", [{"Origin": "https://other.example"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "other.example"}]
)
def test_request_filter_rejects_other_origins_and_hosts(send_request, headers, path):
    assert send_request("POST", path, json={"claim": "Seas rise."}, headers=headers).status_code == 403


def test_server_rejects_file_access(send_request, tmp_path):
    private_path = tmp_path / "private.txt"
    private_path.write_text("private content")
    assert send_request("GET", f"gradio_api/file={private_path}").status_code == 404
    assert send_request("POST", "gradio_api/upload", files={"files": b"x"}).status_code == 404
    assert send_request("POST", "api/check", json={"claim": "x", "template": str(private_path)}).status_code == 422


def test_draft_rejects_template_with_other_model(server_verifier, tmp_path):
    with pytest.raises(InputError, match="another model"):
        server_verifier.draft(f"+++\nmodel = {json.dumps(str(tmp_path))}\n+++\n{{{{ claim }}}}")


def test_server_disables_analytics(send_request):
    assert send_request("GET", "config").json()["analytics_enabled"] is False


def test_serve_rejects_port_in_use(server_verifier):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(InputError, match="--port"):
        serve(server_verifier, port=listener.getsockname()[1])
