import pytest

from claimsift import InputError
from claimsift.icl.templates import Template, copy_template, list_bundled_templates

HEADER = '+++\n[words]\nA = "Yes"\nB = "No"\n+++\n'


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("{{ claim }}", 1, "TOML header"),
        ("+++\n\nper = claim\n+++\n{{ claim }}", 3, "not valid TOML"),
        ('+++\n\nper = "page"\n+++\n{{ claim }}', 3, "passage"),
        ('+++\nformt = "chat"\n+++\n{{ claim }}', 2, "no setting 'formt'"),
        ('+++\n[words]\nA = "Yes"\nB = " Yes"\n+++\n{{ claim }}', 4, "are ambiguous"),
        (HEADER + "{{ claim }}\n{% for %}", 7, "Jinja"),
        (HEADER + "{{ claim }}\n\n{{ clam }}", 8, "no variable 'clam'"),
        (HEADER + "{{ claim }}\n{% for d in examples %}\n{{ d.txet }}{% endfor %}", 8, "txet"),
        (HEADER + "{{ claim }}\n{{ claim.__class__.__mro__ }}", 7, "unsafe"),
        (HEADER + "{{ claim | shout }}", 6, "shout"),
        (HEADER + "Answer:", 6, "does not use the claim"),
        ("+++\nrerank = true\n+++\n{{ claim }}", 2, "rerank = true requires"),
        ('+++\nextra_words = [" "]\n+++\n{{ claim }}', 2, "empty word"),
    ],
)
def test_template_error_names_the_file_and_line(tmp_path, source, line, cause):
    path = tmp_path / "mine.jinja"
    path.write_text(source)
    with pytest.raises(InputError, match=f"mine.jinja, line {line}: .*{cause}"):
        Template(path)


def test_template_accepts_windows_line_endings_and_bom(tmp_path):
    original = Template(list_bundled_templates()["stance"])
    (tmp_path / "mine.jinja").write_text(original.source, encoding="utf-8-sig", newline="\r\n")
    assert Template(tmp_path / "mine.jinja").source == original.source


def test_copy_template_does_not_overwrite(tmp_path):
    path = copy_template("stance", tmp_path)
    path.write_text("my edits")
    with pytest.raises(InputError, match="already exists"):
        copy_template("stance", tmp_path)
    assert path.read_text() == "my edits"
