"""Credentials and tokens stay out of locks, images, rendered files and messages."""

import json
from dataclasses import replace

import pytest

from stackbuild.base.errors import InputError
from stackbuild.base.settings import Settings
from stackbuild.model.lock_json import write_lock
from stackbuild.recipe import variables
from stackbuild.recipe.read import read_recipe
from stackbuild.store.store import Store
from support.locks import lock_of
from support.packages import wheel

RANDOM = "Zq7" * 12
TOKEN = "s3cret-in-path"
CREDENTIALS = {
    "HF_TOKEN": "abc",
    "hf_token": "abc",
    "WANDB_API_KEY": "abc",
    "KAGGLE_KEY": "abc",
    "PGPASSWORD": "1234",
    "MYSQL_PWD": "abc",
    "SMTP_PASS": "abc",
    "DB_PASSWORD_PROD": "abc",
    "AWS_SECRET_ACCESS_KEY": f"/{RANDOM}abc",
    "OPENAI_KEY": RANDOM,
    "TOKEN_FOR_CI": RANDOM,
    "DATABASE_URL": "postgres://me:abc@db.example.org/lab",
    "CACHE": "redis://:abc@example.org",
    "PIP_INDEX_URL": f"https://{RANDOM}@example.org/simple",
    "DATA": "https://example.org/data.zip?sv=1&sig=abc",
    "HUB": f"hf_{RANDOM}",
    "HEADER": f"Authorization: Bearer {RANDOM}",
    "DSN": "host=db user=me password=abc",
}
SETTINGS = {
    "TOKENIZERS_PARALLELISM": "false",
    "MAX_TOKENS": "4096",
    "TOKEN_LIMIT": "100",
    "TOKEN_STRATEGY": "bpe",
    "EOS_TOKEN": "</s>",
    "HF_TOKEN_PATH": "token.txt",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "HF_TOKEN": "",
    "GOOGLE_APPLICATION_CREDENTIALS": "/secrets/key.json",
    "SSH_AUTH_SOCK": "agent.sock",
    "SORT_KEY": "val_loss",
    "KEYRING_BACKEND": "null",
    "SECOND_PASS": "beam",
    "COMMIT": "0123456789abcdef" * 2,
    "REPO": "ssh://git@example.org:22/lab/code@main",
    "API": "http://localhost:8080/@me",
    "DATABASE_URL": "postgres://me:$DB_PASSWORD@db.example.org/lab",
}


def write_recipe(folder, name="mine", **keys):
    usual = {} if "extends" in keys else {"framework": "tensorflow==2.7.4", "cuda": "none"}
    (folder / f"{name}.yaml").write_text(json.dumps(usual | keys), encoding="utf-8")
    return folder / f"{name}.yaml"


def locked(path, mirror, **fields):
    """Writes the recipe's lock as any release would have, with no solver."""
    recipe = read_recipe(path)
    own = {"name": recipe.name, "recipe_fingerprint": recipe.fingerprint(), "env": recipe.env}
    write_lock(recipe.lock_path, replace(lock_of(mirror, **own), **fields))


@pytest.mark.parametrize(("name", "value"), CREDENTIALS.items(), ids=CREDENTIALS)
def test_a_credential_is_refused_and_not_shown(tmp_path, name, value):
    with pytest.raises(InputError) as refusal:
        variables.check_before_locking(read_recipe(write_recipe(tmp_path, env={name: value})))
    assert f"-e {name} " in refusal.value.hint
    assert value not in refusal.value.message + refusal.value.hint


@pytest.mark.parametrize(("name", "value"), SETTINGS.items(), ids=SETTINGS)
def test_a_setting_is_no_credential(tmp_path, name, value):
    recipe = read_recipe(write_recipe(tmp_path, env={name: value}))
    variables.check_before_locking(recipe)
    assert variables.credential_warnings(recipe) == []


@pytest.mark.parametrize("command", [["lock"], ["build"], ["render", "-o", "out"]])
@pytest.mark.parametrize(
    "keys",
    [{"env": {"HF_TOKEN": RANDOM}}, {"run": [f"git clone https://me:{RANDOM}@example.org/a"]}],
)
def test_no_command_locks_a_credential(cli, mirror, tmp_path, command, keys):
    finished = cli(*command, write_recipe(tmp_path, **keys), "--json", env=mirror.env)
    assert (finished.returncode, finished.json["error"]["code"]) == (2, "credential-in-recipe")
    assert RANDOM not in finished.stdout + finished.stderr
    assert not list(tmp_path.glob("*.lock.json"))


def test_a_lock_that_already_holds_one_stays_usable(cli, mirror, tmp_path):
    locked(write_recipe(tmp_path, env={"HF_TOKEN": RANDOM}), mirror)
    built = cli("build", "mine.yaml", "--no-test", env=mirror.env)
    assert built.returncode == 0
    assert "Revoke it" in built.stderr
    assert RANDOM not in built.stderr
    write_recipe(tmp_path, "child", extends="mine")
    assert "env: {HF_TOKEN: ''}" in cli("lock", "child.yaml", env=mirror.env).stderr
    assert cli("sbom", "mine.yaml").returncode == cli("rm", "mine").returncode == 0


def test_shell_syntax_that_would_not_be_expanded_is_refused(tmp_path):
    path = write_recipe(
        tmp_path, env={"LD_LIBRARY_PATH": "/a${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"}
    )
    with pytest.raises(InputError, match="more than a name"):
        variables.check_before_locking(read_recipe(path))


def test_a_childs_reference_to_its_own_variable_means_the_parents_value(tmp_path):
    write_recipe(tmp_path, env={"PATH": "/a$$:$PATH", "KEPT": "$X", "LOST": "1"})
    env = {"PATH": "/b:$PATH", "KEPT": "${KEPT}y", "LOST": "$2"}
    child = read_recipe(write_recipe(tmp_path, "child", extends="mine.yaml", env=env))
    assert child.env == {"PATH": "/b:/a$$:${PATH}", "KEPT": "${X}y", "LOST": "$2"}


def test_an_image_keeps_no_token_of_its_index_and_a_child_must_name_one(cli, mirror, tmp_path):
    (private,) = mirror.add(wheel("private"), source="index")
    page = f'<a href="{mirror.path_of(wheel("private"), "index")}">{private.filename}</a>'
    mirror.pages[f"/{TOKEN}/simple/private/"] = page
    index = f"{mirror.url}/{TOKEN}/simple"
    locked(write_recipe(tmp_path, index=index, pip=["private"]), mirror, wheels=(private,))
    assert cli("build", "mine.yaml", "--no-test", env=mirror.env).returncode == 0

    store = Store(Settings(tmp_path / "home", tmp_path / "home/cache"))
    image = store.get("mine")
    assert TOKEN not in json.dumps(image.config) + cli("sbom", "mine").stdout
    for layer in image.layers:
        with store.open_layer(layer) as stream:
            assert TOKEN.encode() not in stream.read(1 << 30)

    write_recipe(tmp_path, "child", extends="mine")
    mirror.requests.clear()
    error = cli("lock", "child.yaml", "--json", env=mirror.env).json["error"]
    assert (error["code"], mirror.requests) == ("no-index", [])
    assert "`index:`" in error["hint"]
    write_recipe(tmp_path, "child", extends="mine", index=index)
    assert "no-index" not in cli("lock", "child.yaml", "--json", env=mirror.env).stdout


def test_a_mirrors_token_is_in_no_rendered_file_setting_or_message(cli, mirror, tmp_path):
    wheels = (wheel("private").locked("index"),)
    locked(write_recipe(tmp_path, index=f"{mirror.url}/{TOKEN}-2/simple"), mirror, wheels=wheels)
    env = {name: x.replace(mirror.url, f"{mirror.url}/{TOKEN}") for name, x in mirror.env.items()}
    commands = [
        ["render", "mine.yaml", "-o", "out"],
        ["settings"],
        ["build", "mine.yaml", "--no-test"],
    ]
    rendered, settings, built = (cli(*command, env=env) for command in commands)
    assert (rendered.returncode, built.returncode) == (0, 1)
    assert f"{mirror.url}/***/conda" in settings.stdout
    assert f"{mirror.url}/***/" in built.stderr
    assert TOKEN not in "".join(x.stdout + x.stderr for x in (rendered, settings, built))
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]
    assert "needs --build-arg CONDA_MIRROR=URL" in (tmp_path / "out/Dockerfile").read_text()
