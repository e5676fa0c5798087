"""A `.wasm` file and its loader, in Node.js and in a browser."""

import functools
import http.server
import json
import re
import shutil
import subprocess
import threading

import numpy as np
import pytest
import tensorflow as tf
from command_line import EXAMPLES
from node_model import run_in_node
from open_graphs import Graph, draw

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs node")

MODEL = EXAMPLES / "fashion-mobile-w4a4.pb"
PIXELS = np.load(EXAMPLES / "test-pixels.npy")


def call(*command, cwd):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_script(folder, script):
    (folder / "main.mjs").write_text(script)
    return call("node", "main.mjs", cwd=folder)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The example's files, and the logits that the host gives."""
    folder = tmp_path_factory.mktemp("site")
    call("qat", "compile", MODEL, "-o", "fashion.wasm", cwd=folder)
    for name in ("browser/index.html", "test-pixels.npy", "test-labels.npy"):
        shutil.copy(EXAMPLES / name, folder)
    images = (PIXELS.reshape(-1, 28, 28, 1) / 255).astype(np.float32)
    np.save(folder / "images.npy", images)
    images.tofile(folder / "images.bin")
    call("qat", "run", MODEL, "--input=images.npy", "--output=logits.npy", cwd=folder)
    return folder, np.load(folder / "logits.npy")


def test_the_module_imports_nothing_and_gives_the_bytes_of_the_host(site):
    folder, logits = site
    script = """
        import { readFileSync, writeFileSync } from "node:fs";
        import { load } from "./fashion.mjs";
        const bytes = readFileSync("fashion.wasm");
        const images = new Float32Array(new Uint8Array(readFileSync("images.bin")).buffer);
        const model = await load(bytes);
        const [first] = model.run(images.subarray(784, 2 * 784));
        const [all] = model.run(images);
        writeFileSync("logits.bin", new Uint8Array([first.data, all.data].flatMap(
            (data) => [...new Uint8Array(data.buffer)])));
        const imports = WebAssembly.Module.imports(new WebAssembly.Module(bytes));
        console.log(JSON.stringify([imports, first.shape, all.shape]));
    """
    assert json.loads(run_script(folder, script)) == [[], [1, 10], [1000, 10]]
    assert (folder / "logits.bin").read_bytes() == logits[1].tobytes() + logits.tobytes()


def test_the_loader_checks_its_arguments(tmp_path):
    (tmp_path / "sum.mlir").write_text("""
        func.func @main(%a: tensor<?x?xi64> {qat.name = "a"}, %b: tensor<?x?xi64> {qat.name = "b"})
            -> tensor<?x?xi64> {
          %0 = qat.binary add %a, %b : (tensor<?x?xi64>, tensor<?x?xi64>) -> tensor<?x?xi64>
          return %0 : tensor<?x?xi64>
        }""")
    name = 'c:"#1 %41?'
    call("qat", "compile", "sum.mlir", "-o", f"{name}.wasm", cwd=tmp_path)
    (tmp_path / f"{name}.mjs").rename(tmp_path / "loader.mjs")
    script = """
        import { load } from "./loader.mjs";
        const model = await load(), data = BigInt64Array.of(1n, 2n ** 40n);
        const row = { data, shape: [1, 2] };
        const misshapen = [[2, 2], [2, 1]].map((shape) => [{ data, shape }]);
        for (const b of [[row], [], [data], [[1, 2]], ...misshapen])
          try {
            console.log(JSON.stringify(model.run(row, ...b)[0], (_, x) => x.join ? x.join() : x));
          } catch (error) {
            console.log(error.message);
          }
    """
    assert run_script(tmp_path, script).splitlines() == [
        f'{{"data":"2,{2**41}","shape":"1,2"}}',
        "the model takes 2 inputs, not 1",
        "input 'b' needs {data, shape}",
        "input 'b' must be a BigInt64Array",
        "input 'b' has the shape [-1,-1], which 2 elements as [2,2] do not fit",
        "the dynamic sizes do not fit the model",
    ]


def test_sizes_that_depend_on_data(tmp_path):
    def build(boxes, scores, end):
        picks = tf.image.non_max_suppression(boxes, scores, 2**31 - 1, 0.3)
        return [picks, tf.gather(boxes, picks), tf.boolean_mask(scores, scores > 0), scores[:end]]

    graph = Graph(tmp_path, build, boxes=[None, 4], scores=[None], end=(tf.int64, []))
    ends = {0: 0, 1: -(2**32), 9: 2**32 + 1, 40: -3}
    calls = [[draw(count, 4), draw(count), np.int64(end)] for count, end in ends.items()]
    flags = [f"--input={name}" for name in graph.inputs]
    flags += [f"--output={name}" for name in graph.outputs]
    for inputs, outputs in zip(calls, run_in_node(graph.path, calls, *flags), strict=True):
        graph.compare(inputs, outputs, tolerance=0)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_example_in_a_browser(site, tmp_path):
    folder, logits = site
    # Once the page is ready, this gives it its own first picture as a file.
    page = (
        (folder / "index.html").read_text()
        + """<img src="held"><script>
        const poll = setInterval(() => {
          if (document.getElementById("status").textContent.startsWith("Loading")) return;
          clearInterval(poll);
          const pictures = document.getElementById("pictures");
          const file = document.getElementById("file");
          if (file.disabled) return fetch("done");
          new MutationObserver(() => fetch("done")).observe(pictures, { childList: true });
          pictures.querySelectorAll("canvas")[1].toBlob((blob) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([blob], "picture.png"));
            file.files = transfer.files;
            file.dispatchEvent(new Event("change"));
          });
        }, 20);</script>"""
    )
    (folder / "test.html").write_text(page)
    done = threading.Event()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):  # noqa: N802
            # The browser prints the page once it has loaded, which this picture holds up.
            if self.path == "/held":
                done.wait(120)
            if self.path == "/done":
                done.set()
            super().do_GET()

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
        flags += [f"--user-data-dir={tmp_path}", "--no-proxy-server"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        url = f"http://127.0.0.1:{server.server_port}/test.html"
        dom = call("chromium", *flags, "--dump-dom", url, cwd=folder)
        server.shutdown()

    guesses = logits.argmax(1)
    correct = np.sum(guesses == np.load(EXAMPLES / "test-labels.npy"))
    assert correct > 800 and f">{correct} of 1000 correct" in dom
    classes = re.findall(r'"(.*?)"', re.search(r"CLASSES = \[(.*?)\]", page, re.S)[1])
    captions = re.findall(r"<figcaption.*?>([^,<]*)", dom)
    assert captions == [classes[guess] for guess in (guesses[1], *guesses[:24])]
