import pytest

from stackbuild.model.wheel_origin import FOLDER, GIT, SDIST, STAND_IN, WHEEL, WheelOrigin


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        ("wheel", WheelOrigin(WHEEL)),
        ("folder", WheelOrigin(FOLDER)),
        ("folder sha256:ab", WheelOrigin(FOLDER, sha256="ab")),
        ("sdist my copy-1.0.zip sha256:ab", WheelOrigin(SDIST, "my copy-1.0.zip", sha256="ab")),
        ("git a/b@v1#sub commit:cd", WheelOrigin(GIT, "a/b@v1#sub", commit="cd")),
        ("git a/b@v1 from:12 commit:cd", WheelOrigin(GIT, "a/b@v1", "12", "cd")),
        ("stand-in for tensorflow-cpu", WheelOrigin(STAND_IN, "tensorflow-cpu")),
    ],
)
def test_each_form_of_origin_is_read_and_written_back_unchanged(text, origin):
    assert WheelOrigin.parse(text) == origin
    assert str(origin) == text


def test_a_wheel_from_an_index_has_no_kind_of_origin():
    assert WheelOrigin.parse(None).kind == ""
