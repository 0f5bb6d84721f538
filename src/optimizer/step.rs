//! Recording steps, whole or in parts.

use std::collections::HashSet;
use std::mem::offset_of;
use std::sync::Arc;

use super::bind::{Buffers, check_overlaps};
use super::bindings::{Bindings, Bound};
use super::facade::{OpenStep, Optimizer};
use crate::gpu::backend::Backend;
use crate::gpu::buffer::Region;
use crate::gpu::view::View;
use crate::program::plan::builder::Job;
use crate::program::records::Status;
use crate::program::span::{BufferId, Claim, Span};
use crate::spec::error::{Error, Result};
use crate::spec::rule::interface::Rule;

impl<R: Rule, D: Backend> Optimizer<R, D> {
    /// Records one step, with the hyper-parameters as they are now.
    /// Any number of steps can share an encoder.
    pub fn record(&mut self, encoder: &mut D::Encoder, bindings: &Bindings<D>) -> Result<()> {
        self.ready_whole_step(bindings)?;
        self.record_job(encoder, &bindings.0, Job::Step);
        Ok(())
    }

    /// Records one step and submits it.
    pub fn step(&mut self, bindings: &Bindings<D>) -> Result<D::Submission> {
        self.ready_whole_step(bindings)?;
        self.backend
            .submit("submitting a step", |encoder| self.record_job(encoder, &bindings.0, Job::Step))
    }

    /// Records one step over several `Bindings`, with one norm, one skip and one update of the
    /// loss scale. It is [`record_measure`](Self::record_measure) for each, and then
    /// [`record_apply`](Self::record_apply) for each.
    pub fn record_all(&mut self, encoder: &mut D::Encoder, parts: &[&Bindings<D>]) -> Result<()> {
        self.require_no_open_step("record another step")?;
        // Every error comes before anything is recorded.
        self.check_compatible(&parts.iter().map(|part| part.0.clone()).collect::<Vec<_>>())?;
        for (index, part) in parts.iter().enumerate() {
            let measure = if index == 0 { Job::MeasureFirst } else { Job::MeasureLater };
            self.ready(part, &[measure, Job::Decide, Job::Apply], parts.len() as u32)?;
        }
        let mut recorded = parts.iter().try_for_each(|part| self.record_measure(encoder, part));
        recorded = recorded
            .and_then(|()| parts.iter().try_for_each(|part| self.record_apply(encoder, part)));
        self.cancel_step();
        recorded
    }

    /// Records the first half of a step over these bindings, which measures their gradients.
    /// Record it as soon as the backward pass has made them, while they are still in cache.
    ///
    /// Call it for each `Bindings` of the step, and then [`record_apply`](Self::record_apply) for
    /// each, in the same encoder or in later ones. Measuring one of them again starts the step over.
    pub fn record_measure(
        &mut self,
        encoder: &mut D::Encoder,
        bindings: &Bindings<D>,
    ) -> Result<()> {
        if self.open_step.decided {
            self.require_no_open_step("measure")?;
        } else if self.open_step.parts.iter().any(|part| part.id == bindings.0.id) {
            self.cancel_step();
        }
        let mut parts = self.open_step.parts.clone();
        let job = if parts.is_empty() { Job::MeasureFirst } else { Job::MeasureLater };
        if job == Job::MeasureLater {
            self.require_same_frozen()?;
        }
        self.ready(bindings, &[job], self.parts)?;
        parts.push(bindings.0.clone());
        self.check_compatible(&parts)?;
        self.record_job(encoder, &bindings.0, job);
        let frozen = self.config.groups.iter().map(|group| group.frozen).collect();
        self.open_step = OpenStep { parts, decided: false, frozen };
        Ok(())
    }

    /// Four f32 that stand for the measured gradients' norm and whether they are finite. Optimizers
    /// that each hold a [share](crate::balanced_split) of one model skip and clip as one if, between
    /// measuring and applying, these are replaced with their element-wise sum over all shares.
    pub fn squares(&self) -> View<D::Buffer> {
        self.status_view(offset_of!(Status, sums), 4)
    }

    /// Records the second half of a step for bindings that have been [measured](Self::record_measure).
    /// The first call decides the whole step, and the step ends when all of its bindings are applied.
    pub fn record_apply(&mut self, encoder: &mut D::Encoder, bindings: &Bindings<D>) -> Result<()> {
        let OpenStep { parts, decided, .. } = &self.open_step;
        let (decided, count) = (*decided, parts.len() as u32);
        let index = parts.iter().position(|part| part.id == bindings.0.id).ok_or_else(|| {
            let problem = "these bindings are not waiting to be applied: \
                           each `record_apply` needs a `record_measure` of the same bindings before it";
            Error::Invalid(problem.into())
        })?;
        self.require_same_frozen()?;
        if decided {
            // All parts of a step get the hyper-parameters that it was decided with.
            self.backend.check_earlier_calls()?;
            bindings.0.runner.make_ready(&self.backend, &self.pipelines, Job::Apply)?;
        } else {
            self.ready(bindings, &[Job::Decide, Job::Apply], count)?;
            self.latest_step = self.open_step.parts.iter().map(|part| part.id).collect();
            self.record_job(encoder, &bindings.0, Job::Decide);
        }
        self.record_job(encoder, &bindings.0, Job::Apply);
        self.open_step.parts.remove(index);
        self.open_step.decided = !self.open_step.parts.is_empty();
        Ok(())
    }

    /// Forgets a step that has been measured and not applied in full. Drop its encoders too.
    pub fn cancel_step(&mut self) {
        if !std::mem::take(&mut self.open_step).parts.is_empty() {
            (self.restarts, self.edited) = (self.restarts.wrapping_add(1), true);
        }
    }

    /// Records a step of this optimizer and one of `other`, whose gradients come from the same
    /// loss, multiplied by this one's [`loss_scale`](Self::loss_scale).
    ///
    /// As with PyTorch's `GradScaler`, each clips and skips by its own gradients, and the one
    /// scale backs off if either overflows. Both need the same `loss_scale` option.
    pub fn record_sharing_scale<S: Rule>(
        &mut self,
        encoder: &mut D::Encoder,
        bindings: &Bindings<D>,
        other: &mut Optimizer<S, D>,
        other_bindings: &Bindings<D>,
    ) -> Result<()> {
        if self.config.options.loss_scale != other.config.options.loss_scale {
            let problem = "optimizers that share a loss scale need the same `loss_scale` option";
            return Err(Error::Invalid(problem.into()));
        }
        self.ready_whole_step(bindings)?;
        other.ready_whole_step(other_bindings)?;
        let copy =
            |encoder: &mut D::Encoder, (from, field): (_, usize), (to, to_field): (_, usize)| {
                let word = Region { buffer: from, bytes: field as u64..field as u64 + 4 };
                self.backend.record_copy(encoder, word, to, to_field as u64);
            };
        let share_scale = |encoder: &mut D::Encoder| {
            for field in [offset_of!(Status, loss_scale), offset_of!(Status, clean_steps)] {
                copy(encoder, (&self.status, field), (&other.status, field));
            }
        };
        share_scale(encoder);
        other.record_job(encoder, &other_bindings.0, Job::Step);
        let overflowed = (&other.status, offset_of!(Status, overflowed));
        copy(encoder, overflowed, (&self.status, offset_of!(Status, partner_overflowed)));
        self.record_job(encoder, &bindings.0, Job::Step);
        share_scale(encoder);
        Ok(())
    }

    /// Records no step, but writes each bound [copy](crate::Param::copy) from the weights, and
    /// starts each [average](crate::Param::average) that has not started. Use it before the
    /// first forward pass, and after changing the weights yourself.
    pub fn record_refresh(
        &mut self,
        encoder: &mut D::Encoder,
        bindings: &Bindings<D>,
    ) -> Result<()> {
        self.record_between_steps(encoder, bindings, Job::Refresh)
    }

    /// Replaces the weights of [schedule-free](crate::ScheduleFreeAdam) tensors with those to
    /// evaluate, and refreshes their copies. Their steps are refused until
    /// [`record_train_mode`](Self::record_train_mode). It leaves other rules' weights alone.
    pub fn record_eval_mode(
        &mut self,
        encoder: &mut D::Encoder,
        bindings: &Bindings<D>,
    ) -> Result<()> {
        self.record_between_steps(encoder, bindings, Job::EvalMode)?;
        for (tag, _) in &bindings.0.tensors {
            if self.config.groups[self.group_of(&tag.name)?].rule.evaluation_mix() != 0.0 {
                self.in_eval_mode.insert(tag.name.clone());
            }
        }
        Ok(())
    }

    /// Takes the weights back to those to train, within rounding.
    pub fn record_train_mode(
        &mut self,
        encoder: &mut D::Encoder,
        bindings: &Bindings<D>,
    ) -> Result<()> {
        self.record_between_steps(encoder, bindings, Job::TrainMode)?;
        for (tag, _) in &bindings.0.tensors {
            self.in_eval_mode.remove(&tag.name);
        }
        Ok(())
    }

    fn record_between_steps(
        &mut self,
        encoder: &mut D::Encoder,
        bindings: &Bindings<D>,
        job: Job,
    ) -> Result<()> {
        self.require_no_open_step("refresh or switch the weights")?;
        self.ready(bindings, &[job], self.parts)?;
        self.record_job(encoder, &bindings.0, job);
        Ok(())
    }

    pub(super) fn record_job(&self, encoder: &mut D::Encoder, bound: &Bound<D>, job: Job) {
        self.backend.record_pass(
            encoder,
            &self.hyperparameters.bind_group,
            bound.runner.commands(job),
        );
    }

    fn ready_whole_step(&mut self, bindings: &Bindings<D>) -> Result<()> {
        self.require_no_open_step("record another step")?;
        self.require_train_mode(&bindings.0)?;
        self.ready(bindings, &[], 1)?;
        self.latest_step.push(bindings.0.id);
        Ok(())
    }

    /// Does all that can fail before some jobs are recorded, in a step of this many `Bindings`.
    fn ready(&mut self, Bindings(bound): &Bindings<D>, jobs: &[Job], parts: u32) -> Result<()> {
        self.backend.check_earlier_calls()?;
        bound.check_current(self.id, self.changes)?;
        if jobs.contains(&Job::MeasureFirst) || jobs.contains(&Job::MeasureLater) {
            self.require_train_mode(bound)?;
        }
        self.upload_hyperparameters(parts)?;
        self.latest_step.clear();
        jobs.iter()
            .try_for_each(|&job| bound.runner.make_ready(&self.backend, &self.pipelines, job))
    }

    pub(crate) fn require_no_open_step(&self, wanted: &str) -> Result<()> {
        match self.open_step.parts.len() {
            0 => Ok(()),
            left => Err(Error::Invalid(format!(
                "cannot {wanted} while {left} measured bindings are waiting: \
                 call `record_apply` for each, or `cancel_step`"
            ))),
        }
    }

    fn require_train_mode(&self, bound: &Bound<D>) -> Result<()> {
        if self.in_eval_mode.is_empty() {
            return Ok(());
        }
        let found = bound.tensors.iter().find(|(tag, _)| self.in_eval_mode.contains(&tag.name));
        let problem = "is in evaluation mode: call `record_train_mode` before a step";
        found.map_or(Ok(()), |(tag, _)| Err(Error::tensor(&tag.name, problem)))
    }

    /// A group that thawed within a step would be stepped with gradients that were never checked.
    fn require_same_frozen(&self) -> Result<()> {
        if self.config.groups.iter().map(|group| group.frozen).eq(self
            .open_step
            .frozen
            .iter()
            .copied())
        {
            return Ok(());
        }
        Err(Error::Invalid(
            "a group cannot freeze or thaw between measuring and applying a step".into(),
        ))
    }

    /// Refuses parts that would step a tensor twice, or write what another uses.
    fn check_compatible(&mut self, parts: &[Arc<Bound<D>>]) -> Result<()> {
        let ids: Vec<_> = parts.iter().map(|part| part.id).collect();
        if parts.len() < 2 || self.compatible.starts_with(&ids) {
            return Ok(());
        }
        let (mut buffers, mut claims, mut names) = (Buffers::new(), Vec::new(), Vec::new());
        for part in parts {
            claims.extend(part.claims.iter().map(|claim| {
                let BufferId::View(index) = claim.span.buffer else {
                    unreachable!("claims are of views")
                };
                let span = Span { buffer: buffers.id(&part.buffers[index]), ..claim.span };
                Claim { tensor: names.len() + claim.tensor, span, ..*claim }
            }));
            names.extend(part.tensors.iter().map(|(tag, _)| tag.name.as_str()));
        }
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !seen.insert(**name)) {
            let problem = "is in two bindings of one step; if the earlier ones were for a step \
                           that you dropped, call `cancel_step`";
            return Err(Error::tensor(name, problem));
        }
        check_overlaps(claims, |tensor| names[tensor])?;
        self.compatible = ids;
        Ok(())
    }
}
