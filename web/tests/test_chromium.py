"""Drives the page in headless Chromium, on SwiftShader."""

import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
WEBGPU = ["--enable-unsafe-webgpu", "--enable-features=Vulkan", "--use-webgpu-adapter=swiftshader"]
FAULTS = re.findall(r"pub async fn (\w+)", (ROOT / "web/tests/faults/lib.rs").read_text())
TIMEOUT_MS = 600_000


def is_fault(message):
    # Chromium logs a WebGPU error that nothing caught as a warning.
    return message.type in ("error", "warning")


@contextmanager
def visit(url, flags=WEBGPU, script=""):
    """The page once it has finished. Anything that it logs as an error fails the test."""
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "put chromium on PATH, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        errors = []
        page.on("console", lambda message: is_fault(message) and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.add_init_script(script)
        page.goto(url)
        page.wait_for_selector("#status[class]", timeout=TIMEOUT_MS)
        try:
            yield page
        finally:
            # Without the flags, Chromium logs that it has no adapter.
            assert errors == [] or flags != WEBGPU


def test_every_case_passes_and_the_benchmark_is_shown(site):
    with visit(site) as page:
        page.screenshot(path=ROOT / "target/web.png", full_page=True)
        with page.expect_download() as download:
            page.click("#report")
        report = json.loads(download.value.path().read_text())
        assert [(c["case"], c["reason"]) for c in report["cases"] if c["outcome"] != "ok"] == []
        cases = len(report["cases"])
        expect(page.locator("#status.ok")).to_contain_text(f"{cases} of {cases} cases passed")
        expect(page.locator("#cases td.ok")).to_have_count(cases)
        expect(page.locator("#adapter")).to_contain_text("software adapter")
        assert {row["rule"] for row in report["times"]} == {"adadelta", "adam", "yogi"}
        expect(page.locator("#times tr")).to_have_count(1 + len(report["times"]))
        expect(page.locator("#chart svg")).to_contain_text("ceiling")


def test_traces_pass_and_a_bad_file_is_named(site):
    traces = list((ROOT / "tests/traces").iterdir())
    with visit(f"{site}?case=sgd/defaults") as page:
        page.set_input_files("#files", [*traces, ROOT / "Cargo.toml"])
        expect(page.locator("#traces span")).to_have_count(len(traces) + 1, timeout=TIMEOUT_MS)
        expect(page.locator("#traces .ok")).to_have_count(len(traces))
        expect(page.locator("#traces .failed")).to_contain_text("not a safetensors file")


def test_a_wrong_kernel_is_shown_with_a_link_that_repeats_it(site):
    spoil = """const create = GPUDevice.prototype.createShaderModule;
        GPUDevice.prototype.createShaderModule = function (module) {
            const code = module.code.replace("(p) - change", "(p) + change");
            return create.call(this, {...module, code});
        };"""
    with visit(f"{site}?case=sgd/groups", script=spoil) as page:
        expect(page.locator("#status.failed")).to_contain_text("1 failed")
        expect(page.locator("#faults a")).to_have_attribute("href", "?case=sgd/groups")


@pytest.mark.parametrize("script", ["", "delete Navigator.prototype.gpu"])
def test_a_browser_without_webgpu_is_told_so(site, script):
    with visit(site, ["--disable-gpu", "--disable-software-rasterizer"], script) as page:
        expect(page.locator("#status")).to_contain_text("WebGPU is missing")
        expect(page.locator("#results")).to_be_hidden()


@pytest.mark.parametrize("name", FAULTS)
def test_library(site, name):
    # A panic traps, and leaves the test's promise unsettled.
    call = """async (name) => {
        const tests = await import("./faults.js");
        await tests.default({module_or_path: "faults_bg.wasm"});
        const unsettled = new Promise((_, reject) => {
            addEventListener("error", reject);
            setTimeout(reject, 120_000, "no answer");
        });
        await Promise.race([tests[name](), unsettled]);
    }"""
    with visit(f"{site}?case=sgd/groups") as page:
        page.evaluate(call, name)
