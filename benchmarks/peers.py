"""Installs a lock's packages with other tools, which are given the exact versions."""

import json
import shutil
import ssl
import subprocess
import tarfile
import uuid

from measure import measure

DOCKERFILE = """\
FROM {base}
ENV SSL_CERT_FILE=/setup/ca.crt PIP_CERT=/setup/ca.crt
COPY . /setup/
RUN /setup/micromamba create -qy --ssl-verify /setup/ca.crt -p /opt/env -f /setup/conda.txt \\
    && /setup/micromamba clean -qafy
"""
PIP_STEP = "RUN /opt/env/bin/python -m pip install -q --no-cache-dir -r /setup/requirements.txt\n"


def by_hand(lock, mirrors, micromamba, folder):
    """Measures micromamba and then pip, which make an environment but no image."""
    _write_inputs(lock, mirrors, micromamba, folder)
    env = {"MAMBA_ROOT_PREFIX": folder / "mamba", "CONDA_PKGS_DIRS": folder / "pkgs"}
    create = [folder / "micromamba", "create", "-qy", "-p", folder / "env", "-f", "conda.txt"]
    install = [folder / "env/bin/python", "-m", "pip", "install", "-q", "--no-cache-dir"]
    steps = {"micromamba": create}
    if lock.wheels:
        steps["pip"] = [*install, "-r", "requirements.txt"]
    # micromamba lists every environment that it makes in the home folder.
    return {name: measure(step, env | {"HOME": folder}, folder) for name, step in steps.items()}


def docker_build(lock, mirrors, micromamba, base_layer, folder):
    """Returns the measured build and the image's size in bytes. Loading the base is not timed."""
    _write_inputs(lock, mirrors, micromamba, folder)
    shutil.copyfile(ssl.get_default_verify_paths().cafile, folder / "ca.crt")
    name = f"stackbuild-benchmark-{uuid.uuid4().hex[:8]}"
    base, image = f"{name}:base", f"{name}:built"
    steps = DOCKERFILE.format(base=base) + (PIP_STEP if lock.wheels else "")
    (folder / "Dockerfile").write_text(steps)
    try:
        _docker("import", base_layer, base)
        run = measure(["docker", "build", "--force-rm", "--network=host", "-t", image, folder])
        size = int(_docker("image", "inspect", "--format={{.Size}}", image))
        return run, size - sum(path.stat().st_size for path in folder.iterdir())
    finally:
        subprocess.run(["docker", "rmi", image, base], capture_output=True, check=False)


def storage_driver():
    return _docker("info", "--format={{.Driver}}")


def pixi(lock, mirrors, command, folder):
    """Measures pixi as it installs the packages and runs `command`. Locking is not timed."""
    env = lock_pixi(lock, mirrors, folder)
    return measure(["pixi", "run", "--frozen", *command], env, folder)


def lock_pixi(lock, mirrors, folder):
    """Writes and locks a pixi project, and returns variables that give it an empty cache."""
    channel = json.dumps(mirrors.conda[0])
    lines = [
        *("[workspace]", f"channels = [{channel}]", 'platforms = ["linux-64"]'),
        f'conda-pypi-map = {{ {channel} = "names.json" }}',  # Otherwise pixi downloads one.
        *("[system-requirements]", f'cuda = "{lock.cuda}"' if lock.cuda else ""),
        *("[pypi-options]", f"index-url = {json.dumps(mirrors.pypi[0])}"),
        "[dependencies]",
        *(
            f'"{x.name}" = {{ version = "=={x.version}", build = "{_build(x)}" }}'
            for x in lock.conda
        ),
        "[pypi-dependencies]",
        *(f'"{wheel.name}" = "=={wheel.version}"' for wheel in lock.wheels),
    ]
    (folder / "pixi.toml").write_text("\n".join(lines))
    names = {file.name: file.name for file in lock.conda if not file.name.startswith("_")}
    (folder / "names.json").write_text(json.dumps(names))
    env = {"PIXI_HOME": folder / "home", "CONDA_OVERRIDE_CUDA": lock.cuda or ""}
    measure(["pixi", "lock"], env | {"PIXI_CACHE_DIR": folder / "solving"}, folder)
    return env | {"PIXI_CACHE_DIR": folder / "cache"}


def _build(file):
    return file.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]


def _write_inputs(lock, mirrors, micromamba, folder):
    with tarfile.open(micromamba) as package:
        (folder / "micromamba").write_bytes(package.extractfile("bin/micromamba").read())
    (folder / "micromamba").chmod(0o755)
    urls = [f"{mirrors.conda[0]}/{file.path}#{file.sha256}" for file in lock.conda]
    pins = [f"{wheel.name}=={wheel.version}" for wheel in lock.wheels]
    (folder / "conda.txt").write_text("\n".join(["@EXPLICIT", *urls, ""]))
    (folder / "requirements.txt").write_text("\n".join([f"-i {mirrors.pypi[0]}", *pins, ""]))


def _docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True).strip()
