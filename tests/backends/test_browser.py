"""The WGSL that loomc writes, in headless Chromium, whose translator is Tint."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import loomc
from loomc.cli.main import main
from tests.backends.test_wgsl import AWKWARD, source_of
from tests.conftest import ROOT, lacking

pytestmark = pytest.mark.heavy

FLAGS = "--headless", "--no-sandbox", "--enable-unsafe-webgpu", "--enable-logging=stderr", "--no-first-run"
OFFLINE = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
CHECKER = """<script type="module">
const device = await (await navigator.gpu.requestAdapter()).requestDevice({ requiredFeatures: ["subgroups"] });
const errors = [];
for (const [name, code] of Object.entries(await (await fetch("shaders.json")).json())) {
  device.pushErrorScope("validation");
  const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
  await device.popErrorScope();
  errors.push(...messages.filter((each) => each.type == "error").map((each) => `${name}: ${each.message}`));
}
console.log(`${errors.length} errors ${errors.join("; ").replaceAll("\\n", " ")}`.trim());
</script>"""


def first_message(folder):
    """What a folder's page first writes to its console."""
    if not shutil.which("chromium"):
        lacking("chromium")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page, profile = f"http://127.0.0.1:{server.server_port}/", f"--user-data-dir={folder / 'profile'}"
        command = ["timeout", "120", "chromium", *FLAGS, *OFFLINE, profile, page]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as browser:
            messages = (re.search(r'INFO:CONSOLE\S* "(.*)", source: http', line) for line in browser.stderr)
            found = next(filter(None, messages), None)
            os.killpg(browser.pid, signal.SIGKILL)
        server.shutdown()
    return found and found[1]


def test_the_example_page_runs_a_flow_kernel(tmp_path):
    shutil.copy(ROOT / "examples" / "browser" / "index.html", tmp_path)
    assert main([str(ROOT / "examples" / "saxpy.flow"), "-o", str(tmp_path / "saxpy.wgsl")]) == 0
    assert first_message(tmp_path) == "1000 of 1000 results are right."


def test_tint_accepts_what_loomc_writes(tmp_path):
    shaders = {name: loomc.compile(source_of(*parts)).wgsl for name, (*parts, _) in AWKWARD.items()}
    shaders["subgroups"] = loomc.compile("kernel fn k(mut y: [f32])\n y[0] = subgroup_add(y[1])\nend", "flow").wgsl
    for name in "softmax", "transpose", "histogram":
        shaders[name] = loomc.load(ROOT / "benchmarks" / "kernels" / f"{name}.wgsl").wgsl
    (tmp_path / "shaders.json").write_text(json.dumps(shaders))
    (tmp_path / "index.html").write_text(CHECKER)
    assert first_message(tmp_path) == "0 errors"
