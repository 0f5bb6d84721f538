//! Adding, removing and remapping tensors in a live optimizer.

use std::collections::BTreeMap;

use super::bind::{Buffers, check_overlaps, check_view};
use super::facade::Optimizer;
use super::runner::Runner;
use super::state::{Fills, Tag, TensorEntry, range_of};
use crate::gpu::backend::Backend;
use crate::gpu::buffer::Usage;
use crate::gpu::view::View;
use crate::program::plan::builder::Job;
use crate::program::plan::passes::require_whole_rows;
use crate::program::plan::remap::{plan_gather, plan_remap};
use crate::program::span::{BufferId, Claim, Role};
use crate::program::state::placement::Request;
use crate::spec::config::TensorSpec;
use crate::spec::error::{Error, Result};
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::Scope;
use crate::spec::shape::Shape;

/// Row indices keep their top bit for [`fresh`](crate::fresh), and offsets stay within 32 bits.
const MOST_ROWS: u64 = 1 << 30;

impl<R: Rule, D: Backend> Optimizer<R, D> {
    /// Adds an empty group and returns its index. It starts as [`Config::group`](crate::Config::group)
    /// says, and [`groups_mut`](Self::groups_mut) changes it.
    pub fn add_group(&mut self, rule: R) -> Result<usize> {
        self.require_no_open_step("add a group")?;
        let group = self.config.new_group(rule);
        group.validate()?;
        let compiled = self.pipelines.rule_index(&group.rule, 1)?;
        self.config.groups.push(group);
        self.group_rules.push(BTreeMap::from([(1, compiled)]));
        self.edited = true;
        Ok(self.config.groups.len() - 1)
    }

    /// Removes a group that has no tensors. Later groups move down by one, so bind their tensors again.
    pub fn remove_group(&mut self, group: usize) -> Result<()> {
        self.require_no_open_step("remove a group")?;
        self.config.remove_group(group)?;
        self.group_rules.remove(group);
        for index in 0..self.config.tensors.len() {
            if self.config.tensors[index].group >= group {
                self.retire(index, "moved to another group index");
            }
        }
        self.edited = true;
        Ok(())
    }

    /// Adds a tensor with fresh state to a group. All else is kept, existing `Bindings` included.
    pub fn add_tensor(
        &mut self,
        name: impl Into<String>,
        shape: impl Into<Shape>,
        group: usize,
    ) -> Result<()> {
        self.add_tensors([(name, shape)], group)
    }

    /// Adds several. Their state is allocated together, so they can share dispatches.
    pub fn add_tensors<N: Into<String>, S: Into<Shape>>(
        &mut self,
        tensors: impl IntoIterator<Item = (N, S)>,
        group: usize,
    ) -> Result<()> {
        self.require_no_open_step("add a tensor")?;
        self.validate_hyperparameters()?;
        let before = self.config.tensors.len();
        self.config
            .tensors
            .extend(tensors.into_iter().map(|(name, shape)| TensorSpec::new(name, shape, group)));
        let names = self.config.validate();
        let added = self.config.tensors.split_off(before);
        let names = names?;
        self.append(added)?;
        self.names = names;
        Ok(())
    }

    /// Allocates fresh state for tensors that have been checked, and adds them to the config.
    pub(super) fn append(&mut self, specs: Vec<TensorSpec>) -> Result<()> {
        let rules = specs.iter().map(|spec| self.rule_for(spec.group, spec.shape.rank()));
        let rules = rules.collect::<Result<Vec<_>>>()?;
        let compiled = &self.pipelines.options.rules;
        let requests = specs.iter().zip(&rules).map(|(spec, &rule)| Request {
            rule,
            signature: &compiled[rule].signature,
            codec: &compiled[rule].codec,
            shape: &spec.shape,
            counter: None,
        });
        let reserved = self.state.reserve(&self.backend, &requests.collect::<Vec<_>>())?;

        let (mut fills, indices) = (Fills::default(), Vec::from_iter(0..specs.len()));
        for run in
            indices.chunk_by(|&a, &b| (specs[a].group, rules[a]) == (specs[b].group, rules[b]))
        {
            let tensors: Vec<_> =
                run.iter().map(|&i| (&specs[i].shape, &reserved.placements[i])).collect();
            let signature = self.config.signature(&specs[run[0]]);
            fills.add_moments(&compiled[rules[run[0]]], &signature, &tensors);
            fills.add_counters(&signature, &tensors);
        }
        if !fills.is_empty() {
            let fill =
                fills.prepare(&self.backend, |id| self.state.buffer_or_reserved(&reserved, id))?;
            self.backend.submit("filling the state", fill)?;
        }

        for ((spec, rule), placement) in
            specs.into_iter().zip(rules).zip(self.state.commit(reserved))
        {
            let entry = TensorEntry {
                tag: Tag::new(&spec.name),
                rule,
                placement,
                remaps: 0,
                column_lr: None,
            };
            self.state.tensors.push(entry);
            self.config.tensors.push(spec);
            self.store_column_lr(self.config.tensors.len() - 1);
        }
        Ok(())
    }

    /// Removes a tensor and its state. All else is kept; `Bindings` that have it are refused from now on.
    pub fn remove_tensor(&mut self, name: &str) -> Result<()> {
        self.require_no_open_step("remove a tensor")?;
        let index = self.names.remove(name)?;
        self.retire(index, "was removed");
        self.in_eval_mode.remove(name);
        self.config.tensors.remove(index);
        self.state.tensors.remove(index);
        // The other tensors' column rates cannot move, since their `Bindings` know where they are.
        let end = |(spec, entry): (&TensorSpec, &TensorEntry)| {
            Some(entry.column_lr? as usize + spec.column_lr.as_ref()?.len())
        };
        let ends = self.config.tensors.iter().zip(&self.state.tensors).filter_map(end);
        self.column_lr.truncate(ends.max().unwrap_or(0));
        self.state.release_unused();
        Ok(())
    }

    /// Makes the tensor's present `Bindings` stale.
    pub(super) fn retire(&mut self, index: usize, cause: &'static str) {
        let tag = &mut self.state.tensors[index].tag;
        _ = std::mem::replace(tag, Tag::new(&tag.name)).retired.set(cause);
        self.changes += 1;
    }

    /// Records the gathering of a tensor's state into new rows: to prune, clone, reorder, append or reset.
    ///
    /// `sources` has a [`Dtype::U32`](crate::Dtype::U32) for each new row: the old row whose state
    /// it takes. Any other value, such as [`fresh(row)`](crate::fresh), gives it fresh state. The step
    /// count is kept. The weights are the caller's; [`record_gather`](Self::record_gather) moves them alike.
    ///
    /// Unlike a step, this changes the optimizer at once: the tensor has its new shape, and its
    /// older `Bindings` are refused. The encoder must be submitted before the tensor's next step,
    /// even if a later call fails. If it is dropped, the state is lost: the tensor is no longer
    /// stepped, and reports and saves are errors. A call that fails changes nothing.
    pub fn record_remap(
        &mut self,
        encoder: &mut D::Encoder,
        name: &str,
        sources: &View<D::Buffer>,
    ) -> Result<()> {
        self.require_no_open_step("remap a tensor")?;
        self.validate_hyperparameters()?;
        let index = self.names.index(name)?;
        let (old, entry, rule) =
            (&self.config.tensors[index], &self.state.tensors[index], self.rule_of(index));
        check_view(Role::Selection, sources, sources.len, Usage::Storage)
            .and_then(|()| check_row_counts(old.shape.rows().max(sources.len), old.shape.columns()))
            .map_err(|problem| Error::tensor(name, problem.replace("selection", "sources")))?;
        self.backend.check_ownership([&sources.buffer].into_iter())?;

        let new = TensorSpec { shape: old.shape.with_rows(sources.len), ..old.clone() };
        let (signature, counter) = (&self.config.signature(old), Some(entry.placement.counter));
        let request =
            Request { rule: entry.rule, signature, codec: &rule.codec, shape: &new.shape, counter };
        let reserved = self.state.reserve(&self.backend, &[request])?;
        let places = [(&old.shape, &entry.placement), (&new.shape, &reserved.placements[0])];
        places.iter().try_for_each(|(_, placement)| require_whole_rows(old, placement))?;
        let span = Buffers::new().span(sources);
        let program = plan_remap(&self.pipelines.options, entry.rule, places, span, entry.remaps)?;
        let state_buffer = |id| self.state.buffer_or_reserved(&reserved, id);
        let runner = Runner::new(&self.backend, program, |id| match id {
            BufferId::State(buffer) => state_buffer(buffer).clone(),
            BufferId::Status => self.status.clone(),
            _ => sources.buffer.clone(),
        })?;
        runner.make_ready(&self.backend, &self.pipelines, Job::Remap)?;
        let mut fills = Fills::default();
        fills.add_moments(rule, signature, &places[1..]);

        // Nothing fails after this.
        fills.prepare(&self.backend, state_buffer)?(encoder);
        self.backend.record_pass(
            encoder,
            &self.hyperparameters.bind_group,
            runner.commands(Job::Remap),
        );
        let columns = places
            .map(|(shape, place)| place.line_span(signature, shape, Scope::Column).map(range_of));
        if let ([Some(from), Some((to, bytes))], None) =
            (columns, signature.len_per_row(Scope::Column, &old.shape))
        {
            self.backend.record_copy(
                encoder,
                self.state.region(from),
                state_buffer(to),
                bytes.start,
            );
        }

        self.config.tensors[index] = new;
        let placement = self.state.commit(reserved).remove(0);
        let entry = &mut self.state.tensors[index];
        (entry.placement, entry.remaps) = (placement, entry.remaps.wrapping_add(1));
        self.retire(index, "was remapped");
        self.state.release_unused();
        Ok(())
    }

    /// Records the gathering of rows from `old` into `new`, for the weights, average or any other
    /// array that goes with a [remap](Self::record_remap). `new` has one row of `columns`
    /// elements for each of `sources`.
    ///
    /// A source of `row` or [`fresh(row)`](crate::fresh) copies that old row. One that names no old row
    /// leaves the new row as it is: write both its weights and its average. The views have one type, and must not overlap.
    pub fn record_gather(
        &self,
        encoder: &mut D::Encoder,
        sources: &View<D::Buffer>,
        columns: u64,
        old: &View<D::Buffer>,
        new: &View<D::Buffer>,
    ) -> Result<()> {
        let invalid = |problem: String| Error::Invalid(format!("cannot gather rows: {problem}"));
        check_view(Role::Selection, sources, sources.len, Usage::Storage)
            .map_err(|problem| invalid(problem.replace("its selection", "the sources")))?;
        for (name, view) in [("old", old), ("new", new)] {
            view.check(Usage::Storage)
                .map_err(|problem| invalid(format!("the {name} view {problem}")))?;
        }
        if old.dtype != new.dtype {
            return Err(invalid(format!(
                "the old view is {}, and the new one {}",
                old.dtype, new.dtype
            )));
        }
        if Some(new.len) != columns.checked_mul(sources.len) || !old.len.is_multiple_of(columns) {
            let (old, new, rows) = (old.len, new.len, sources.len);
            return Err(invalid(format!(
                "the new view must have {rows} rows of {columns} elements, and the old one whole \
                 rows, but their lengths are {new} and {old}"
            )));
        }
        if new.len == 0 {
            return Ok(());
        }
        check_row_counts(sources.len.max(old.len / columns), columns).map_err(invalid)?;
        let (mut buffers, views) = (Buffers::new(), [old, new, sources]);
        self.backend.check_ownership(views.iter().map(|view| &view.buffer))?;
        let spans = views.map(|view| buffers.span(view));
        let claim =
            |(tensor, &span)| Claim { tensor, role: Role::Weights, span, writes: tensor == 1 };
        check_overlaps(spans.iter().enumerate().map(claim).collect(), |_| "")
            .map_err(|_| invalid("the new view overlaps the old one or the sources".into()))?;

        let program = plan_gather(&self.pipelines.options, spans, columns)?;
        let runner = Runner::new(&self.backend, program, |id| match id {
            BufferId::View(index) => buffers.list[index].clone(),
            _ => unreachable!("a gather binds only views"),
        })?;
        runner.make_ready(&self.backend, &self.pipelines, Job::Remap)?;
        self.backend.record_pass(
            encoder,
            &self.hyperparameters.bind_group,
            runner.commands(Job::Remap),
        );
        Ok(())
    }
}

fn check_row_counts(rows: u64, columns: u64) -> Result<(), String> {
    if rows.max(columns) < MOST_ROWS {
        Ok(())
    } else {
        Err("it must have under 2^30 rows and columns".into())
    }
}
