//! Checks a step's views, and plans the step over them.

use std::collections::HashMap;
use std::sync::Arc;

use super::bindings::{Bindings, Bound, unique_id};
use super::facade::Optimizer;
use super::runner::Runner;
use crate::gpu::backend::Backend;
use crate::gpu::buffer::{Buffer, Usage};
use crate::gpu::view::{Param, View};
use crate::program::plan::builder::Job;
use crate::program::plan::passes::BoundTensor;
use crate::program::plan::step::plan_step;
use crate::program::span::{BufferId, Claim, Role, Selection, Span, find_overlap};
use crate::spec::dtype::Dtype;
use crate::spec::error::{Error, Result};
use crate::spec::rule::interface::Rule;
use crate::spec::shape::Shape;

/// Numbers the caller's buffers, so that a program can name them.
pub struct Buffers<'a, B> {
    pub list: Vec<&'a B>,
    indices: HashMap<&'a B, usize>,
}

impl<'a, B: Buffer> Buffers<'a, B> {
    pub fn new() -> Self {
        Self { list: vec![], indices: HashMap::new() }
    }

    pub fn id(&mut self, buffer: &'a B) -> BufferId {
        BufferId::View(*self.indices.entry(buffer).or_insert_with(|| {
            self.list.push(buffer);
            self.list.len() - 1
        }))
    }

    pub fn span(&mut self, view: &'a View<B>) -> Span {
        Span { buffer: self.id(&view.buffer), start: view.offset, len: view.len, dtype: view.dtype }
    }
}

/// Refuses a write that overlaps another claim. `name` gives each claim's tensor.
pub fn check_overlaps<'a>(claims: Vec<Claim>, name: impl Fn(usize) -> &'a str) -> Result<()> {
    find_overlap(claims).map_or(Ok(()), |pair| {
        let tensors = pair.map(|claim| name(claim.tensor).to_owned());
        Err(Error::Overlap { tensors, roles: pair.map(|claim| claim.role.name()) })
    })
}

/// Says what keeps a view from serving in this role, for a tensor that needs `len` elements of it.
pub fn check_view<B: Buffer>(
    role: Role,
    view: &View<B>,
    len: u64,
    usage: Usage,
) -> Result<(), String> {
    let name = role.name();
    view.check(usage).map_err(|problem| format!("its {name} view {problem}"))?;
    if !role.dtypes().contains(&view.dtype) {
        let allowed: Vec<_> = role.dtypes().iter().map(Dtype::to_string).collect();
        return Err(format!(
            "its {name} view is {}, but must be {}",
            view.dtype,
            allowed.join(" or ")
        ));
    }
    if view.len != len {
        return Err(format!("its {name} view has {} elements, but must have {len}", view.len));
    }
    Ok(())
}

fn check_views<B: Buffer>(param: &Param<B>, shape: &Shape, averages: bool) -> Result<(), String> {
    let entries = match (param.selection(), param.view(Role::Selection)) {
        (Selection::List, Some(indices)) => indices.len,
        _ => shape.rows(),
    };
    for (role, view) in param.roles() {
        let len = match role {
            Role::Grad => entries.saturating_mul(shape.columns()),
            Role::Selection => entries,
            Role::Count => 1,
            _ => shape.elements(),
        };
        check_view(role, view, len, Usage::Storage)?;
    }
    let has = |role| param.view(role).is_some();
    if has(Role::Copy) && param.weights().dtype != Dtype::F32 {
        Err("a 16-bit copy needs f32 weights".into())
    } else if has(Role::Average) && !averages {
        Err("it has an average view, but the optimizer has no `average_decay`".into())
    } else if has(Role::Selection) && !has(Role::Grad) {
        Err("it has a mask or a list of rows, but no gradient".into())
    } else if has(Role::Count) && entries >= 1 << 30 {
        Err("its list must have under 2^30 indices".into())
    } else {
        Ok(())
    }
}

impl<R: Rule, D: Backend> Optimizer<R, D> {
    /// Plans a step over these views. A tensor that is left out is not touched:
    /// it is not decayed, and its step count stays.
    ///
    /// The first time that it meets a combination of types and layout, this compiles a kernel.
    pub fn bind(
        &self,
        params: impl IntoIterator<Item = impl Into<Param<D::Buffer>>>,
    ) -> Result<Bindings<D>> {
        self.bind_all(&params.into_iter().map(Into::into).collect::<Vec<_>>())
    }

    pub(crate) fn bind_all(&self, params: &[Param<D::Buffer>]) -> Result<Bindings<D>> {
        let (mut buffers, options) = (Buffers::new(), &self.config.options);
        let mut is_bound = vec![false; self.config.tensors.len()];
        let (mut bound, mut tensors, mut claims) = (Vec::new(), Vec::new(), Vec::new());
        for param in params {
            let index = self.names.index(&param.name)?;
            if std::mem::replace(&mut is_bound[index], true) {
                return Err(Error::tensor(&param.name, "is bound twice"));
            }
            let (spec, entry) = (&self.config.tensors[index], &self.state.tensors[index]);
            check_views(param, &spec.shape, options.average_decay.is_some())
                .map_err(|problem| Error::tensor(&param.name, problem))?;
            let spans = param.views.each_ref().map(|view| Some(buffers.span(view.as_ref()?)));
            claims.extend(Role::each(&spans).map(|(role, &span)| {
                let writes = if role == Role::Grad { options.zero_grads } else { !role.is_index() };
                Claim { tensor: bound.len(), role, span, writes }
            }));
            tensors.push((entry.tag.clone(), param.view(Role::Grad).is_some()));
            bound.push(BoundTensor {
                spec,
                rule: entry.rule,
                placement: &entry.placement,
                remaps: entry.remaps,
                column_lr: entry.column_lr,
                spans,
                selection: param.selection(),
            });
        }
        self.backend
            .check_ownership(params.iter().flat_map(Param::roles).map(|(_, view)| &view.buffer))?;
        check_overlaps(claims.clone(), |tensor| &params[tensor].name)?;

        let (program, norms) = plan_step(&self.pipelines.options, &bound)?;
        let runner = Runner::new(&self.backend, program, |id| match id {
            BufferId::View(index) => buffers.list[index].clone(),
            BufferId::State(buffer) => self.state.buffer(buffer).clone(),
            _ => self.status.clone(),
        })?;
        runner.make_ready(&self.backend, &self.pipelines, Job::Step)?;
        Ok(Bindings(Arc::new(Bound {
            id: unique_id(),
            owner: self.id,
            runner,
            tensors,
            norms,
            claims,
            buffers: buffers.list.into_iter().cloned().collect(),
            current_at: self.changes.into(),
        })))
    }
}
