from datetime import date

import pytest

from stackbuild.base.errors import InputError
from stackbuild.recipe.catalogue import catalogue
from stackbuild.recipe.read import find_recipe, read_recipe

EVERY_KEY = """\
name: mine
framework: tensorflow==2.8.*
python: 3.10
cuda: 11.2
cudnn: 8.1
as-of: 2022-02-01
pip: [Pandas, 'scipy>=1.5,<2']
conda: [ffmpeg=4.4]
apt: [libgl1]
index: https://example.org/wheels/
env: {TF_CPP_MIN_LOG_LEVEL: 1, FLAG: no}
run:
  - |
    echo one
    echo two
"""


@pytest.fixture
def recipe(tmp_path):
    def write(text, name="stack.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_recipe(tmp_path / name)

    return write


def test_every_key_is_read_as_text(recipe):
    read = recipe(EVERY_KEY)
    assert (read.name, read.framework) == ("mine", "tensorflow==2.8.*")
    assert (read.python, read.cuda, read.cudnn) == ("3.10", "11.2", "8.1")
    assert read.as_of == date(2022, 2, 1)
    assert [requirement.text for requirement in read.pip] == ["pandas", "scipy<2,>=1.5"]
    assert (read.conda, read.apt) == (("ffmpeg=4.4",), ("libgl1",))
    assert read.index == "https://example.org/wheels"
    assert read.env == {"TF_CPP_MIN_LOG_LEVEL": "1", "FLAG": "no"}
    assert read.run == ("echo one\necho two",)


def test_a_released_fingerprint_never_changes(recipe):
    assert (
        recipe(EVERY_KEY).fingerprint()
        == "558f6813dc24c98efabe5391502b305c97e0cb0f5c8bf755035073f97840581c"
    )


def test_the_framework_is_enough_and_the_file_names_the_stack(recipe):
    read = recipe("framework: jax", "My Paper (v2.1).yml")
    assert (read.name, read.python, read.cuda) == ("my-paper-v2.1", None, None)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EVERY_KEY,
        EVERY_KEY.replace("\n", "\r\n"),
        "# a comment\n\n---\n" + EVERY_KEY.replace("\npip", "  # why\n\n\npip"),
        EVERY_KEY.replace("framework", "Framework")
        .replace("as-of", "AS_OF")
        .replace("mine", "Mine"),
        EVERY_KEY.replace("[Pandas, 'scipy>=1.5,<2']", "\n- scipy <2, >=1.5\n- pandas"),
        EVERY_KEY.replace("2022-02-01", "2022/2/1").replace("[libgl1]", "libgl1"),
    ],
)
def test_how_a_recipe_is_saved_does_not_change_it(recipe, saved):
    assert recipe(saved).fingerprint() == recipe(EVERY_KEY).fingerprint()


@pytest.mark.parametrize(
    "old",
    [
        "mine",
        "2.8",
        "3.10",
        "11.2",
        "8.1",
        "2022",
        "Pandas",
        "4.4",
        "libgl1",
        "wheels",
        "no",
        "two",
    ],
)
def test_every_key_counts_in_the_fingerprint(recipe, old):
    changed = EVERY_KEY.replace(old, old[:-1] + "9")
    assert recipe(changed).fingerprint() != recipe(EVERY_KEY).fingerprint()


def test_an_unknown_key_gives_its_line_and_the_nearest_key(recipe):
    with pytest.raises(InputError, match="line 3: unknown key `pyhton`") as refusal:
        recipe("framework: jax\n\npyhton: 3.10\n")
    assert refusal.value.hint.startswith("Did you mean `python`?")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a recipe"),
        ("tensorflow==2.7\nnumpy\n", "is not a recipe"),
        ("python: 3.8", "names no framework"),
        ("framework: jax\npip: [a\n", "this is not YAML"),
        ("framework: jax\n\tpython: 3.8", "line 2: this is not YAML"),
        ("framework: jax\x01", "is not YAML"),
        ("framework: " + "[" * 5000, "more than 50 deep"),
        ("framework: [jax]", "must be plain text"),
        ('framework: "\\0"', "not text"),
        ("framework: jax\nframework: torch", "line 2: `framework` is given twice"),
        ("framework: jax\npython: three", "`three` is not a version"),
        ("framework: jax\nas-of: 01/02/2022", "is not a date"),
        ("framework: jax\nname: ../up", "cannot name an image"),
        ("framework: jax\npip: [numpy>=1,<2]", "`<2` is not a pip requirement"),
        ("framework: jax\npip: [-r absent.txt]", "absent.txt does not exist"),
        ("framework: jax\npip: [--pre]", "--pre has no meaning"),
        ("framework: jax\nconda: [nvidia::cuda]", "is not a conda package"),
        ("framework: jax\napt: [git; reboot]", "is not a Debian package"),
        ("framework: jax\nindex: wheels", "not an index's address"),
        ("framework: jax\nenv: [A=1]", "must be a mapping"),
        ("framework: jax\nenv: {A B: 1}", "cannot name a variable"),
        ('framework: jax\nenv: {A: "1\\n2"}', "spans lines"),
        ("extends: stack.yaml", "extending itself"),
        ("extends: tf-2.7-cu11", "line 1: `tf-2.7-cu11` is neither"),
        ("framework: jax # é".encode("latin-1"), "is not UTF-8"),
        ("#" * 300_000, "over the limit"),
        (f"framework: &a {'x' * 9000}\nrun: [{'*a,' * 9000}]", "aliases expanded"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_recipe_names_its_fault(recipe, text, message):
    with pytest.raises(InputError) as refusal:
        recipe(text)
    assert message in refusal.value.message
    assert refusal.value.hint


def test_a_recipe_is_laid_over_the_one_it_extends(recipe):
    recipe(EVERY_KEY, "parent.yaml")
    child = recipe(
        "extends: parent.yaml\ncuda: None\npip: [pandas==1.3.5]\nconda: [ffmpeg]\n"
        "apt: [git]\nenv: {FLAG: yes}"
    )
    assert (child.name, child.parent.name) == ("stack", "mine")
    assert (child.python, child.cuda, child.cudnn) == ("3.10", "none", None)
    assert [requirement.text for requirement in child.pip] == ["scipy<2,>=1.5", "pandas==1.3.5"]
    assert (child.conda, child.apt) == (("ffmpeg",), ("libgl1", "git"))
    assert child.env == {"TF_CPP_MIN_LOG_LEVEL": "1", "FLAG": "yes"}


def test_requirements_files_are_followed_from_their_own_folder(recipe, tmp_path):
    (tmp_path / "deps/mine").mkdir(parents=True)
    (tmp_path / "deps/limits.txt").write_text("numpy<1.22\n")
    (tmp_path / "deps/all.txt").write_bytes(
        b"\xef\xbb\xbf# pinned\r\nsix==1.16.0 \\\r\n  --hash=sha256:00\r\n\r\n-r all.txt\r\n"
        b"-c limits.txt\r\n-e .\\mine[plots]\r\n--extra-index-url=https://example.org/w\r\n"
        b"git+https://example.org/a/b.git@v1#egg=b  # fork\r\n"
    )
    read = recipe("framework: jax\npip: [-r deps/all.txt]")

    six, mine, fork = read.pip
    assert (six.text, fork.text) == ("six==1.16.0", "git+https://example.org/a/b.git@v1#egg=b")
    assert (mine.path, mine.extras) == ((tmp_path / "deps/mine").resolve(), ("plots",))
    assert (read.pip_constraints, read.index) == (("numpy<1.22",), "https://example.org/w")


@pytest.mark.parametrize("changed", ["requirements.txt", "mine-1-py3-none-any.whl", "src/setup.py"])
def test_a_change_to_a_file_that_the_recipe_reads_is_noticed(recipe, tmp_path, changed):
    (tmp_path / "src").mkdir()
    for name in ("requirements.txt", "mine-1-py3-none-any.whl", "src/setup.py"):
        (tmp_path / name).write_text("six")
    text = "framework: jax\npip: [-r requirements.txt, mine-1-py3-none-any.whl, ./src]"
    before = recipe(text).fingerprint()
    (tmp_path / changed).write_text("idna")
    assert recipe(text).fingerprint() != before


def test_a_file_comes_before_a_catalogue_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_recipe("TF-2.8-CPU").path == catalogue()["tf-2.8-cpu"]
    (tmp_path / "tf-2.8-cpu").write_text("framework: jax")
    assert find_recipe("tf-2.8-cpu").framework == "jax"


@pytest.mark.parametrize(
    "line",
    [
        "pip: -r https://me:secret@example.org/requirements.txt",
        "pip: two words @ https://me:secret@example.org/a.whl",
        "conda: https://example.org/t/secret/channel::ffmpeg",
        "extends: https://me:secret@example.org/base.yaml",
    ],
)
def test_a_refused_line_is_quoted_without_its_login(recipe, line):
    with pytest.raises(InputError, match=r"line 2: .*https://example\.org/") as refusal:
        recipe(f"framework: jax\n{line}")
    assert "secret" not in refusal.value.message


def test_a_login_for_the_index_stays_out_of_the_fingerprint(recipe):
    def fingerprint(address):
        return recipe(f"framework: jax\nindex: https://{address}").fingerprint()

    assert fingerprint("me:secret@example.org/a") == fingerprint("example.org/a")
    assert fingerprint("example.org/b") != fingerprint("example.org/a")


def test_a_project_checked_out_with_crlf_has_the_same_fingerprint(recipe, tmp_path):
    def fingerprint(content):
        (tmp_path / "setup.cfg").write_bytes(content)
        return recipe("framework: jax\npip: .").fingerprint()

    assert fingerprint(b"[a]\r\n") == fingerprint(b"[a]\n") != fingerprint(b"[b]\n")


@pytest.mark.parametrize("key", ["extends: ", "pip: ./"])
def test_a_path_too_long_for_the_disk_is_bad_input(recipe, key):
    with pytest.raises(InputError, match="line 2"):
        recipe(f"framework: jax\n{key}{'a' * 300}")


def test_a_lock_is_not_taken_for_a_recipe(recipe):
    with pytest.raises(InputError, match="is a lock"):
        recipe('{"format": 1}', "mine.lock.json")


def test_a_recipe_named_without_its_extension_is_suggested(recipe, tmp_path, monkeypatch):
    recipe("framework: jax", "paper.yaml")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as refusal:
        find_recipe("paper")
    assert refusal.value.hint.startswith("Did you mean paper.yaml?")


def test_gpus_mean_their_capabilities_and_a_child_replaces_them(recipe):
    parent = recipe("framework: torch\ngpus: [geforce rtx 3060, 12.0, sm_86]\nnvcc: Yes", "a.yaml")
    assert (parent.gpus, parent.nvcc) == (("8.6", "12.0"), True)
    child = recipe("extends: a.yaml\ngpus: H100")
    assert (child.gpus, child.nvcc) == (("9.0",), True)
    assert not recipe("extends: a.yaml\nnvcc: false").nvcc
