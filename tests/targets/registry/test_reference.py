import pytest

from stackbuild.base.errors import InputError
from stackbuild.targets.registry.reference import looks_like_reference, parse_reference

DIGEST = f"sha256:{'a' * 64}"


@pytest.mark.parametrize(
    ("setting", "text", "meant"),
    [
        ("", "example.org/lab/tf", "example.org/lab/tf:latest"),
        ("", " https://Example.org/Lab/tf:V1/\r\n", "example.org/lab/tf:V1"),
        ("", "docker://localhost:5000/tf", "localhost:5000/tf:latest"),
        ("", f"[::1]:5000/tf:v1@{DIGEST}", f"[::1]:5000/tf@{DIGEST}"),
        ("example.org/Lab/ ", "TF-2.7-cu112", "example.org/lab/tf-2.7-cu112:latest"),
        ("example.org", "lab/tf:v1", "example.org/lab/tf:v1"),
        ("example.org/lab", f"tf-2.7@{DIGEST}", f"example.org/lab/tf-2.7@{DIGEST}"),
        ("example.org/stacks:{name}", "tf-2.7", "example.org/stacks:tf-2.7"),
        ("example.org/lab", "other.example.org/tf", "other.example.org/tf:latest"),
    ],
)
def test_what_a_reference_means(monkeypatch, setting, text, meant):
    monkeypatch.setenv("STACKBUILD_REGISTRY", setting)
    assert str(parse_reference(text)) == meant


@pytest.mark.parametrize(
    ("setting", "text", "code"),
    [
        ("", "tf-2.7-cu112", "no-registry"),
        ("", "library/ubuntu", "no-registry"),
        ("lab", "tf", "bad-registry"),
        ("me:secret@example.org/lab", "tf", "bad-registry"),
        ("", "me:secret@example.org/tf", "bad-reference"),
        ("", "example.org/../tf", "bad-reference"),
        ("", "example.org/tf?x=1", "bad-reference"),
        ("", "[:::]/tf", "bad-reference"),
        ("", "example.org:99999/tf", "bad-reference"),
        ("", "example.org/tf@sha256:abc", "bad-reference"),
        ("", "example.org/" + "a" * 10_000, "bad-reference"),
        ("example.org/lab", "", "bad-reference"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_reference_is_explained(monkeypatch, setting, text, code):
    monkeypatch.setenv("STACKBUILD_REGISTRY", setting)
    with pytest.raises(InputError) as raised:
        parse_reference(text)
    assert raised.value.code == code
    assert "secret" not in raised.value.message


def test_references_are_told_from_stacks_and_files():
    references = ["example.org/lab/tf-2.7", "localhost/tf", "127.0.0.1:5000/tf:v1"]
    others = ["tf-2.7-cu112", "./tf", "../a/tf", "C:/a/tf", r"C:\a.b\tf", "a/tf", "v1.0/tf.yaml"]
    assert list(filter(looks_like_reference, references + others)) == references
