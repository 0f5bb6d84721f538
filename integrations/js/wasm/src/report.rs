//! A report on its way from the GPU.

use serde_json::json;
use wasm_bindgen::prelude::*;
use wgpu_optim::StepLog;

use crate::backend::Device;
use crate::error::Throws;
use crate::view::object;

#[wasm_bindgen]
pub struct PendingReport(pub(crate) wgpu_optim::PendingReport<Device>);

#[wasm_bindgen]
impl PendingReport {
    /// It is built by hand because JSON has no infinity, which a skipped step's norm is.
    pub async fn read(self) -> Throws<JsValue> {
        let StepLog { report, tensor_norms, .. } = self.0.read().await?;
        let norms = tensor_norms.iter().map(|(name, norm)| (name.as_str(), (*norm).into()));
        Ok(object([
            ("norm", report.norm.into()),
            ("clipFactor", report.clip_factor.into()),
            ("skipped", report.skipped.into()),
            ("skipReason", json!(report.skip_reason).as_str().into()),
            ("skips", report.skips.into()),
            ("consecutiveSkips", report.consecutive_skips.into()),
            ("steps", report.steps.into()),
            ("lossScale", report.loss_scale.into()),
            ("tensorNorms", object(norms)),
        ]))
    }
}
