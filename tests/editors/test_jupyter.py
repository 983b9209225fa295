import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests
from selenium import webdriver
from selenium.common import TimeoutException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from support.running import runtime_or_skip
from support.tools import needs

pytestmark = pytest.mark.real

PATIENCE = 180


@contextmanager
def lab(stack, folder, *options, env=()):
    runtime_or_skip("sandbox", stack)
    with subprocess.Popen(
        [sys.executable, "-m", "stackbuild", "jupyter", stack.image.name, "--json", *options],
        cwd=folder,
        env={**os.environ, "STACKBUILD_HOME": str(stack.settings.home), **dict(env)},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.terminate()


@pytest.fixture
def dead_mirrors():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        yield {"STACKBUILD_PYPI_MIRROR": address, "STACKBUILD_CONDA_MIRROR": address}


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for option in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server"):
        options.add_argument(option)
    options.add_argument("--window-size=1200,800")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as chrome:
        yield chrome


def shown(browser, selector, patience=PATIENCE):
    def visible(_):
        return [e for e in browser.find_elements(By.CSS_SELECTOR, selector) if e.is_displayed()]

    return WebDriverWait(browser, patience).until(visible)[0]


def result_of_the_cell(browser):
    """The page can show "idle" before its kernel is connected, and a run asked for then is lost."""
    for _ in range(PATIENCE // 30):
        shown(browser, ".jp-Cell .cm-content").click()
        keys = ActionChains(browser).key_down(Keys.SHIFT).send_keys(Keys.ENTER)
        keys.key_up(Keys.SHIFT).perform()
        with suppress(TimeoutException):
            return shown(browser, ".jp-OutputArea-executeResult .jp-OutputArea-output", 30)
    pytest.fail("the cell gave no result")


@needs("chromium", "chromedriver")
def test_a_cell_typed_in_a_browser_runs_on_the_stacks_framework(real_stack, tmp_path, browser):
    with lab(real_stack, tmp_path, "--no-browser") as (process, ready):
        browser.get(ready["url"] + "&reset")
        card = shown(browser, ".jp-LauncherCard[data-category=Notebook]")
        assert real_stack.image.name in card.text
        card.click()
        shown(browser, ".jp-Notebook-ExecutionIndicator[data-status=idle]")
        shown(browser, ".jp-Cell .cm-content").click()
        cell = "import sys, tensorflow as tf; sys.prefix, tf.__version__, int(tf.add(40, 2))"
        ActionChains(browser).send_keys(cell).perform()
        result = result_of_the_cell(browser)
        assert result.text == repr(("/opt/stack", real_stack.lock.version, 42))
        assert (tmp_path / "Untitled.ipynb").is_file()
        browser.save_screenshot(tmp_path / "lab.png")

        family = psutil.Process(process.pid).children(recursive=True)
        assert any("start_kernel.py" in " ".join(member.cmdline()) for member in family)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 0
        assert process.stdout.read() == b""
        assert psutil.wait_procs(family, PATIENCE)[1] == []
    assert real_stack.store.get(real_stack.image.name).digest == real_stack.image.digest


def test_a_later_start_is_offline_private_and_on_the_next_free_port(
    real_stack, tmp_path, dead_mirrors
):
    with lab(real_stack, tmp_path, "--no-browser") as (_, first):
        options = ("--no-browser", f"--port={first['port']}")
        with lab(real_stack, tmp_path, *options, env=dead_mirrors) as (process, ready):
            assert ready["port"] > first["port"]
            token = ready["url"].rpartition("token=")[2]
            contents = f"http://127.0.0.1:{ready['port']}/api/contents"
            assert requests.get(contents).status_code == 403
            assert requests.get(contents, params={"token": token}).status_code == 200
            family = psutil.Process(process.pid).children(recursive=True)
            assert not [member for member in family if token in " ".join(member.cmdline())]
            listening = {
                (connection.family, connection.laddr.ip)
                for member in family
                for connection in member.net_connections()
                if connection.status == psutil.CONN_LISTEN
            }
            assert listening == {(socket.AF_INET, "127.0.0.1")}


@pytest.mark.parametrize("runtime", ["sandbox", "docker"])
def test_what_is_deleted_goes_to_a_trash_folder_on_the_host(real_stack, tmp_path, runtime):
    runtime_or_skip(runtime, real_stack)
    (tmp_path / "data/raw").mkdir(parents=True)
    (tmp_path / "data/raw/table.csv").write_text("1,2")
    trash = tmp_path / "jupyter-trash"
    with lab(real_stack, tmp_path, "--no-browser", f"--runtime={runtime}") as (_, ready):

        def delete(path):
            url = ready["url"].replace("/lab?", f"/api/contents/{path}?")
            return requests.delete(url).status_code

        for draft in ("first", "second"):
            (tmp_path / "notes.txt").write_text(draft)
            assert delete("notes.txt") == 204
        assert (delete("data/raw"), delete("absent")) == (204, 404)
        assert {path.name for path in tmp_path.glob("[!.]*")} == {"data", "jupyter-trash"}
        assert sorted(path.read_text() for path in trash.glob("*/notes.txt")) == ["first", "second"]
        assert [path.read_text() for path in trash.glob("*/data/raw/table.csv")] == ["1,2"]
        assert delete("jupyter-trash") == 204
        assert not trash.exists()
