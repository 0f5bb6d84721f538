//! One conformance case: a short, eventful run with every step audited.

use fastrand::Rng;

use super::audit::{audit_seeded_step, audit_step};
use super::data::{fill_random, random_gradient};
use super::findings::Findings;
use super::guarded::{GuardedViews, Layout};
use super::remap::{audit_remap, audit_replacement};
use crate::gpu::handle::Gpu;
use crate::gpu::view::Param;
use crate::optimizer::facade::Optimizer;
use crate::program::span::{Role, Selection};
use crate::spec::config::Config;
use crate::spec::dtype::Dtype;
use crate::spec::error::Result;
use crate::spec::reference::rows::fresh;
use crate::spec::rule::interface::Rule;
use crate::spec::shape::Shape;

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
    /// How the steps name their rows. The gradients of the others are NaN.
    pub selection: Selection,
    /// Whether it ends by remapping each tensor, replacing the first with a new one, and stepping again.
    pub remaps: bool,
}

/// What happens in a step besides the update.
#[derive(Clone, Copy, PartialEq)]
enum Event {
    /// A gradient is not finite.
    Poison(f32),
    /// A list is invalid in one of three ways.
    BadList(u8),
    Nothing,
    /// Of every three tensors, one is left out and one is bound without a gradient.
    Absence,
    /// The learning rates halve, and frozen groups thaw.
    Retune,
}

impl<R: Rule> Case<R> {
    /// With f32 views, packed.
    pub fn new(name: impl Into<String>, config: Config<R>) -> Self {
        Self {
            name: name.into(),
            config,
            layout: Layout::Packed,
            weights: Dtype::F32,
            grads: Dtype::F32,
            copy: None,
            grad_scales: vec![1.0],
            selection: Selection::All,
            remaps: false,
        }
    }

    /// Runs a few steps from fresh state and one from the middle of a run, and audits each.
    pub async fn run(&self, gpu: &Gpu) -> Result<Findings> {
        self.audit(&mut self.config.clone().build_on(gpu)?).await
    }

    /// The type and length of each view of a tensor.
    fn views_of(&self, shape: &Shape) -> [Option<(Dtype, u64)>; 6] {
        let (is_list, len) = (self.selection == Selection::List, shape.elements());
        let entries = if is_list { shape.rows() / 2 + 2 } else { shape.rows() };
        [
            Some((self.weights, len)),
            Some((self.grads, entries * shape.columns())),
            self.copy.map(|dtype| (dtype, len)),
            self.config.options.average_decay.map(|_| (Dtype::F32, len)),
            (self.selection != Selection::All).then_some((Dtype::U32, entries)),
            is_list.then_some((Dtype::U32, 1)),
        ]
    }

    pub(super) async fn audit(&self, optimizer: &mut Optimizer<R>) -> Result<Findings> {
        let gpu = &optimizer.backend.clone();
        let tensors = self.config.shapes().map(|(name, shape)| (name, self.views_of(shape)));
        let views = GuardedViews::new(gpu, self.layout, tensors)?;
        fill_random(gpu, views.params.iter().map(Param::weights), 0).await?;
        // The first weight of the last tensor is that of an attention mask.
        if let Some(first) = views.params.last().and_then(|param| param.weights().slice(0..1).ok())
        {
            gpu.write(&first, &[f32::NEG_INFINITY]).await?;
        }

        let mut script = vec![
            Event::Poison(f32::NAN),
            Event::Nothing,
            Event::Absence,
            Event::Poison(f32::NEG_INFINITY),
        ];
        script.extend((0..3).filter(|_| self.selection == Selection::List).map(Event::BadList));
        script.retain(|event| {
            self.config.options.check || matches!(event, Event::Nothing | Event::Absence)
        });
        let mut findings = Findings::default();
        for (step, event) in (1..).zip(script.into_iter().chain([Event::Retune])) {
            findings.merge(self.step(optimizer, &views.params, step, event).await?);
        }
        findings.merge(audit_seeded_step(optimizer, &views.params, |_| ()).await?);
        findings
            .require(views.guards_hold(gpu).await?, || "bytes outside the views changed".into());
        if self.remaps {
            findings.merge(self.remap(optimizer, &views.params).await?);
        }
        Ok(findings)
    }

    async fn step(
        &self,
        optimizer: &mut Optimizer<R>,
        params: &[Param],
        step: u64,
        event: Event,
    ) -> Result<Findings> {
        let gpu = optimizer.backend.clone();
        let mut grads = Vec::new();
        for ((param, seed), scale) in
            params.iter().zip(step << 32..).zip(self.grad_scales.iter().cycle())
        {
            let mut grad: Vec<_> =
                random_gradient(param.grad().len, seed).iter().map(|g| g * scale).collect();
            let shape = &self.config.tensors[optimizer.names.index(param.name())?].shape;
            select_rows(&gpu, param, shape, &mut grad, &mut Rng::with_seed(seed), event).await?;
            grads.push(grad);
        }
        match event {
            Event::Poison(poison) => {
                let mut ends =
                    grads.iter_mut().filter_map(|grad| grad.iter_mut().rfind(|g| g.is_finite()));
                let end = if step == 1 { ends.next_back() } else { ends.next() };
                end.into_iter().for_each(|end| *end = poison);
            }
            Event::Retune => optimizer.groups_mut().iter_mut().for_each(|group| {
                group.lr /= 2.0;
                group.frozen = false;
            }),
            _ => {}
        }
        gpu.write_all(params.iter().map(Param::grad).zip(grads)).await?;
        let bound = params.iter().enumerate().filter_map(|(index, param)| match index % 3 {
            1 if event == Event::Absence => None,
            2 if event == Event::Absence => {
                let kept = |role| matches!(role, Role::Weights | Role::Copy | Role::Average);
                let views = Role::ALL.map(|role| param.view(role).filter(|_| kept(role)).cloned());
                Some(Param::from_views(param.name(), views))
            }
            _ => Some(param.clone()),
        });
        audit_step(optimizer, &bound.collect::<Vec<_>>()).await
    }

    /// Gives each tensor half as many rows again: kept, cloned, fresh and from nowhere.
    async fn remap(&self, optimizer: &mut Optimizer<R>, params: &[Param]) -> Result<Findings> {
        let (gpu, mut rng) = (optimizer.backend.clone(), Rng::with_seed(1));
        let (mut findings, mut remapped) = (Findings::default(), Vec::new());
        for (param, (name, shape)) in params.iter().zip(self.config.shapes()) {
            let rows = shape.rows() as u32;
            let source = |_| {
                let row = rng.u32(..=rows);
                if rng.u8(..4) == 0 { fresh(row) } else { row }
            };
            let sources: Vec<_> = (0..rows + rows / 2 + 1).map(source).collect();
            let (found, weights) = audit_remap(optimizer, name, param.weights(), &sources).await?;
            findings.merge(found);
            remapped.push(Param::new(name, weights.clone(), gpu.alloc(self.grads, weights.len)?));
        }
        fill_random(&gpu, remapped.iter().map(Param::grad), 2).await?;
        findings.merge(audit_step(optimizer, &remapped).await?);
        if let Some(first) = remapped.first() {
            findings.merge(audit_replacement(optimizer, first.name()).await?);
            findings.merge(audit_step(optimizer, &remapped).await?);
        }
        Ok(findings)
    }
}

/// Writes a random mask or list if the tensor has one, and spoils the gradient of the other rows.
async fn select_rows(
    gpu: &Gpu,
    param: &Param,
    shape: &Shape,
    grad: &mut [f32],
    rng: &mut Rng,
    event: Event,
) -> Result<()> {
    let Some(view) = param.view(Role::Selection) else { return Ok(()) };
    let rows = grad.chunks_mut(shape.columns().max(1) as usize);
    let Some(count_view) = param.view(Role::Count) else {
        let mask: Vec<_> = (0..view.len).map(|_| rng.u32(..) * u32::from(rng.bool())).collect();
        rows.zip(&mask)
            .filter(|(_, selected)| **selected == 0)
            .for_each(|(row, _)| row.fill(f32::NAN));
        return gpu.write_u32(view, &mask).await;
    };
    let mut list = Vec::from_iter(0..shape.rows() as u32);
    rng.shuffle(&mut list);
    let mut count = list.len().min(view.len as usize - rng.usize(..2));
    list.truncate(count);
    list.resize(view.len as usize, u32::MAX);
    rows.skip(count).for_each(|row| row.fill(f32::NAN));
    match event {
        Event::BadList(0) if count > 1 => list[count - 1] = list[0],
        Event::BadList(1) if count > 0 => list[count - 1] = shape.rows() as u32,
        Event::BadList(2) => count = list.len() + 1,
        _ => {}
    }
    gpu.write_u32(view, &list).await?;
    gpu.write_u32(count_view, &[count as u32]).await
}
