#!/usr/bin/env python3
"""Has the suite write a profile's files, then parses them and loads the page in headless Chromium.

usage: check_files.py SUITE
"""

import html
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import xml.etree.ElementTree

AWKWARD = "</script><script>document.title='broken'</script><!-- \"a\" & \\ 重み ]]>"

# Runs after the page's own script: it points at the first peak, and reports what a reader would see.
PROBE = """<script>
const peak = document.querySelector(".peak").getBoundingClientRect();
document.querySelector(".plot").dispatchEvent(new PointerEvent("pointermove", {clientX: peak.x + peak.width / 2}));
document.body.textContent = JSON.stringify({
  title: document.title, scripts: document.scripts.length, panels: document.querySelectorAll(".panel").length,
  headings: [...document.querySelectorAll("h2")].map(heading => heading.textContent),
  cells: [...document.querySelectorAll("td")].map(cell => cell.textContent),
  peak: document.querySelector(".peak + text").textContent,
  tip: document.getElementById("tip").hidden ? "" : document.getElementById("tip").textContent,
  requests: performance.getEntriesByType("resource").length});
</script>"""


def check_trace(path):
    events = json.loads(path.read_text("utf-8"))["traceEvents"]
    assert any(event["ph"] == "X" and event["name"] == "linear backward" and event["dur"] > 0 for event in events)
    assert any(event["ph"] == "C" and event["args"].get("gradient") == 4 * 64 * 65 for event in events)
    assert any(event["ph"] == "i" and event["args"]["parameter"] == AWKWARD + ".weight" for event in events)
    assert any(event["ph"] == "i" and event["args"]["device"] == "disk" for event in events)


def check_picture(path):
    root = xml.etree.ElementTree.parse(path).getroot()
    assert AWKWARD in [element.text for element in root.iter()]
    assert not any(element.tag.endswith("script") for element in root.iter())


def check_page(path, browser):
    with path.open("a") as page:
        page.write(PROBE)
    command = [browser, "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking",
               "--window-size=1200,900", f"--user-data-dir={path.parent / 'browser'}", "--dump-dom", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))
    assert (seen["title"], seen["scripts"], seen["panels"], seen["requests"]) == ("Memory profile", 3, 2, 0), seen
    assert seen["headings"] == [AWKWARD, "Profile 2"], seen["headings"]
    assert AWKWARD + ".weight" in seen["cells"]
    assert seen["tip"].startswith(seen["peak"].removeprefix("peak ")) and AWKWARD in seen["tip"], seen["tip"]


def main():
    with tempfile.TemporaryDirectory() as name:
        subprocess.run([sys.argv[1], "--test-case=names stay text*"], env=dict(os.environ, SLIMGRAD_PROFILE_FOLDER=name), check=True)
        folder = pathlib.Path(name)
        check_trace(folder / "trace.json")
        check_picture(folder / "picture.svg")
        browser = shutil.which("chromium") or shutil.which("google-chrome")
        if not browser:
            print("Skipped: the page needs Chromium.")
            sys.exit(77)
        check_page(folder / "page.html", browser)


if __name__ == "__main__":
    main()
