//! A page that verifies and times the library on the visitor's GPU. `?case=TEXT` runs
//! only the cases whose names contain the text, and no benchmark.

mod conformance;
mod dom;
mod polling;
mod speed;
mod traces;

use js_sys::Reflect;
use serde_json::json;
use wasm_bindgen::prelude::*;
use wgpu_optim::verify::{Identity, Outcome};
use wgpu_optim::{Error, Gpu, Result};

#[wasm_bindgen(start)]
async fn start() {
    std::panic::set_hook(Box::new(|panic| dom::conclude(false, &format!("The page {panic}"))));
    match run().await {
        Ok(()) => {}
        Err(Error::NoAdapter(_)) => dom::conclude(
            false,
            "WebGPU is missing: this browser does not have it, has it turned off, or has no \
             GPU that it supports. It also needs a page from https or localhost.",
        ),
        Err(error) => dom::conclude(false, &format!("The run stopped: {error}")),
    }
}

async fn run() -> Result<()> {
    let gpu = Gpu::open().await?;
    let _polling = polling::Polling::start(&gpu);
    let identity = identify(&gpu);
    dom::by_id("adapter").set_text_content(Some(&format!("{identity}.")));
    dom::show("results");

    let query = dom::window().location().search().unwrap_throw();
    let only = web_sys::UrlSearchParams::new_with_str(&query).unwrap_throw().get("case");
    let cases = conformance::run(&gpu, only.as_deref().unwrap_or_default()).await?;
    // Offered first without times, in case the benchmark cannot finish.
    let mut report = json!({"identity": identity, "browser": dom::user_agent(), "cases": cases});
    offer(&report);
    if only.is_none() {
        report["times"] = json!(speed::run(&gpu, &identity).await?);
        offer(&report);
    }

    traces::accept_files(gpu);
    let ok = cases.iter().filter(|verdict| verdict.outcome == Outcome::Ok).count();
    let wrong = cases.iter().filter(|verdict| verdict.outcome.is_wrong()).count();
    let text = format!("{ok} of {} cases passed, and {wrong} failed.", cases.len());
    dom::conclude(
        Outcome::of_all(cases.iter().map(|verdict| verdict.outcome)) == Outcome::Ok,
        &text,
    );
    Ok(())
}

/// Browsers tend to withhold a GPU's name, and wgpu does not pass on its vendor and family.
fn identify(gpu: &Gpu) -> Identity {
    let device: &JsValue = gpu.device.as_webgpu().unwrap_throw().as_ref();
    let field = |name: &str| {
        let info = Reflect::get(device, &"adapterInfo".into()).ok()?;
        Reflect::get(&info, &name.into()).ok()?.as_string().filter(|text| !text.is_empty())
    };
    let words: Vec<_> =
        ["vendor", "architecture", "description"].into_iter().filter_map(field).collect();
    let mut identity = Identity::of(gpu);
    if !words.is_empty() {
        identity.adapter = words.join(" ");
    }
    identity
}

fn offer(report: &serde_json::Value) {
    let encoded = js_sys::encode_uri_component(&format!("{report:#}"));
    dom::link(&dom::by_id("report"), &format!("data:application/json,{encoded}"));
    dom::show("report");
}
