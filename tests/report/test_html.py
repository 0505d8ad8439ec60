import html
import re


def test_html_fragment_is_static_and_escapes_markup(markup_run, markup_comparison):
    for result in (markup_run.verdicts[0], markup_run, markup_comparison):
        markup = result._repr_html_()
        assert "&lt;script&gt;" in markup
        assert not re.search("<script|<img|[\x1b\x9b\u202e]", markup)


def test_html_shared_prefix_and_suffixes_reconstruct_each_prompt(verdict):
    prefix, *suffixes = map(html.unescape, re.findall("<pre>\n(.*?)</pre>", verdict._repr_html_(), re.DOTALL))
    assert [prefix + suffix for suffix in suffixes] == [prompt.text for prompt in verdict.prompts]


def test_html_fragment_scopes_its_styles_and_disables_mathjax(run):
    markup = run.scores._repr_html_()
    (style_sheet,) = re.findall(r"<style>/\*.*?\*/(.*)</style>", markup, re.DOTALL)
    assert all(selector.strip().startswith(".claimsift") for selector in re.findall("([^{}]+){", style_sheet))
    assert markup.startswith('<div class="claimsift tex2jax_ignore mathjax_ignore">')
