//! One conformance case: a short, eventful run with every step audited.

use super::stage::{Layout, Stage};
use super::{Findings, audit_seeded_step, audit_step, random_gradient};
use crate::{Config, Dtype, Gpu, Optimizer, Param, Result, Rule};

/// An optimizer, and the views to try it on.
#[derive(Clone, Debug)]
pub struct Case<R> {
    /// What it tries, as `rule/scenario`.
    pub name: String,
    /// The optimizer and its tensors.
    pub config: Config<R>,
    /// Where the tensors go.
    pub layout: Layout,
    /// The type of the weights.
    pub weights: Dtype,
    /// The type of the gradients.
    pub grads: Dtype,
    /// The type of the weights' 16-bit copy, if there is one.
    pub copy: Option<Dtype>,
    /// Multiplies each tensor's gradients; the tensors take these in turn.
    pub grad_scales: Vec<f32>,
}

/// What happens in a step besides the update.
#[derive(Clone, Copy, PartialEq)]
enum Event {
    /// The last element of a tensor is not finite.
    Poison,
    Nothing,
    /// Every other tensor has no gradient.
    Absence,
    /// The learning rates halve, and frozen groups thaw.
    Retune,
}

impl<R: Rule> Case<R> {
    /// With f32 views, packed.
    pub fn new(name: impl Into<String>, config: Config<R>) -> Self {
        let (layout, weights, grads) = (Layout::Packed, Dtype::F32, Dtype::F32);
        Self {
            name: name.into(),
            config,
            layout,
            weights,
            grads,
            copy: None,
            grad_scales: vec![1.0],
        }
    }

    /// Runs a few steps from fresh state and one from the middle of a run, and audits each.
    pub async fn run(&self, gpu: &Gpu) -> Result<Findings> {
        self.audit(&mut self.config.clone().build(&gpu.device, &gpu.queue)?).await
    }

    pub(super) async fn audit(&self, optimizer: &mut Optimizer<R>) -> Result<Findings> {
        let gpu = &optimizer.gpu.clone();
        let average = self.config.options.average_decay.map(|_| Dtype::F32);
        let dtypes = [Some(self.weights), Some(self.grads), self.copy, average];
        let stage = Stage::new(gpu, self.layout, self.config.lens(), dtypes)?;
        super::fill_random(gpu, stage.params.iter().map(Param::weights), 0).await?;

        let mut findings = Findings::default();
        let script = [Event::Poison, Event::Nothing, Event::Absence, Event::Poison, Event::Retune];
        for (step, event) in (1..).zip(script) {
            if event != Event::Poison || self.config.options.check {
                findings.merge(self.step(optimizer, &stage.params, step, event).await?);
            }
        }
        findings.merge(audit_seeded_step(optimizer, &stage.params, |_| ()).await?);
        findings
            .require(stage.guards_hold(gpu).await?, || "bytes outside the views changed".into());
        Ok(findings)
    }

    async fn step(
        &self,
        optimizer: &mut Optimizer<R>,
        params: &[Param],
        step: u64,
        event: Event,
    ) -> Result<Findings> {
        let gradient = |((param, seed), scale): ((&Param, u64), &f32)| {
            let values = random_gradient(param.grad().len, step << 32 | seed);
            values.into_iter().map(|g| g * scale).collect::<Vec<_>>()
        };
        let mut grads: Vec<_> =
            params.iter().zip(0..).zip(self.grad_scales.iter().cycle()).map(gradient).collect();
        match event {
            Event::Poison => {
                let mut ends = grads.iter_mut().filter_map(|grad| grad.last_mut());
                let (end, poison) = if step == 1 {
                    (ends.next_back(), f32::NAN)
                } else {
                    (ends.next(), f32::NEG_INFINITY)
                };
                end.into_iter().for_each(|end| *end = poison);
            }
            Event::Retune => optimizer.groups_mut().iter_mut().for_each(|group| {
                group.lr /= 2.0;
                group.frozen = false;
            }),
            Event::Nothing | Event::Absence => {}
        }
        optimizer.gpu.write_all(params.iter().map(Param::grad).zip(grads)).await?;
        let stride = if event == Event::Absence { 2 } else { 1 };
        audit_step(optimizer, &params.iter().step_by(stride).cloned().collect::<Vec<_>>()).await
    }
}
