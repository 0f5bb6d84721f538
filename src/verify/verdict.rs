//! A case's result, as reports give it.

use serde::{Deserialize, Serialize};

use super::case::Case;
use super::findings::Findings;
use crate::gpu::handle::Gpu;
use crate::spec::error::{Error, Result};
use crate::spec::rule::interface::Rule;

/// How a case ended. Each outranks those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The library refuses the case under the device's limits.
    Refused,
    /// All was within tolerance.
    Ok,
    /// The case could not be finished: a kernel did not compile, say, or the device was lost.
    Error,
    /// Something was out of tolerance.
    Failed,
}

/// One case on one device. The figures are those of [`Findings`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The case's name.
    pub case: String,
    /// How it ended.
    pub outcome: Outcome,
    /// The worst error of a weight.
    pub weights: f64,
    /// Of a moment.
    pub state: f64,
    /// Of a norm.
    pub norm: f64,
    /// The worst bias of stochastic rounding.
    pub bias: f64,
    /// Why it is not [`Outcome::Ok`].
    pub reason: Option<String>,
    /// After a failure or an error, the WGSL of its kernels, for a driver's makers.
    pub shaders: Vec<String>,
}

impl<R: Rule> Case<R> {
    /// Like [`run`](Self::run), with any error as part of the result.
    pub async fn verdict(&self, gpu: &Gpu) -> Verdict {
        match self.config.clone().build_on(gpu) {
            Ok(mut optimizer) => {
                let found = self.audit(&mut optimizer).await;
                Verdict::new(&self.name, found, || optimizer.shader_sources())
            }
            Err(error) => Verdict::new(&self.name, Err(error), Vec::new),
        }
    }
}

impl Verdict {
    fn new(case: &str, found: Result<Findings>, shaders: impl FnOnce() -> Vec<String>) -> Self {
        let (outcome, reason) = match &found {
            Ok(found) if found.passed() => (Outcome::Ok, None),
            Ok(found) => (Outcome::Failed, found.fault()),
            Err(error @ Error::Limit { .. }) => (Outcome::Refused, Some(error.to_string())),
            Err(error) => (Outcome::Error, Some(error.to_string())),
        };
        let found = found.unwrap_or_default();
        // JSON has no infinity.
        let [weights, state, norm, bias] =
            [found.weights, found.state, found.norm, found.bias()].map(|share| share.min(f64::MAX));
        let shaders = if outcome.is_wrong() { shaders() } else { Vec::new() };
        Self { case: case.to_owned(), outcome, weights, state, norm, bias, reason, shaders }
    }
}

impl Outcome {
    /// That of many cases. Refusals count only if there is nothing else.
    pub fn of_all(outcomes: impl IntoIterator<Item = Self>) -> Self {
        outcomes.into_iter().max().unwrap_or(Self::Refused)
    }

    /// Whether it is a failure or an error.
    pub fn is_wrong(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }
}
