"""Starts JupyterLab, on its own Python. Takes JupyterLab's options."""

import os
import signal
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    # Until the server is up, Ctrl-C has nothing to tidy, and should print no traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from jupyterlab.labapp import LabApp

    sys.path.append(str(Path(__file__).parent))  # For lab_trash, as -I leaves this folder out.
    # Kernels inherit these streams, and stdout is for stackbuild's result alone.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Jupyter insists on private files here, which a Windows drive cannot give it.
    with tempfile.TemporaryDirectory(prefix="jupyter-") as private:
        os.environ["JUPYTER_RUNTIME_DIR"] = private
        server = LabApp.initialize_server(sys.argv[1:])
        Path(os.environ["JUPYTER_PATH"], "port").write_text(str(server.port))
        # By default it would ask before stopping, or exit without shutting its kernels down.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: server.stop(from_signal=True))
        server.start()
