//! Refuses views that a step could not use safely.

use std::collections::HashMap;

use crate::plan::Span;
use crate::view::{ByRole, Role};
use crate::{Dtype, Error, Optimizer, Param, Result, Rule};

/// A bound tensor, with buffers replaced by their indices.
pub(super) struct Entry {
    pub tensor: usize,
    pub len: u64,
    pub dtypes: ByRole<Dtype>,
    pub spans: ByRole<Span>,
}

/// The entries, and the buffers that their spans index.
pub(super) fn check<'a, R: Rule>(
    optimizer: &Optimizer<R>,
    params: &'a [Param],
) -> Result<(Vec<Entry>, Vec<&'a wgpu::Buffer>)> {
    let mut bound = vec![false; optimizer.config.tensors.len()];
    let mut buffers = Vec::new();
    #[expect(clippy::mutable_key_type, reason = "a buffer hashes by identity")]
    let mut indices = HashMap::new();
    let mut entries = Vec::with_capacity(params.len());
    for param in params {
        let tensor = optimizer.names.index(&param.name)?;
        if std::mem::replace(&mut bound[tensor], true) {
            return Err(Error::tensor(&param.name, "is bound twice"));
        }
        let len = optimizer.config.tensors[tensor].len;
        check_views(param, len, optimizer.config.options.average_decay.is_some())
            .map_err(|problem| Error::tensor(&param.name, problem))?;
        optimizer.kernels.blueprint.check_roles(param.roles().count())?;
        let views = param.views.each_ref().map(Option::as_ref);
        let spans = views.map(|view| {
            let view = view?;
            let buffer = *indices.entry(&view.buffer).or_insert_with(|| {
                buffers.push(&view.buffer);
                buffers.len() - 1
            });
            Some(Span { buffer, start: view.offset, width: view.dtype.size() })
        });
        entries.push(Entry { tensor, len, dtypes: param.dtypes(), spans });
    }
    match find_overlap(&entries, optimizer.config.options.zero_grads) {
        None => Ok((entries, buffers)),
        Some(pair) => Err(Error::Overlap {
            tensors: pair.map(|claim| params[claim.entry].name.clone()),
            roles: pair.map(|claim| claim.role.name()),
        }),
    }
}

fn check_views(param: &Param, len: u64, averages: bool) -> Result<(), String> {
    for (role, view) in param.roles() {
        let name = role.name();
        view.check(wgpu::BufferUsages::STORAGE)
            .map_err(|problem| format!("its {name} view {problem}"))?;
        if view.len != len {
            return Err(format!(
                "its {name} view has {} elements, but it was registered with {len}",
                view.len
            ));
        }
        if !role.dtypes().contains(&view.dtype) {
            let allowed: Vec<_> = role.dtypes().iter().map(Dtype::to_string).collect();
            return Err(format!(
                "its {name} view is {}, but must be {}",
                view.dtype,
                allowed.join(" or ")
            ));
        }
    }
    if param.view(Role::Copy).is_some() && param.weights().dtype != Dtype::F32 {
        return Err("a 16-bit copy needs f32 weights".into());
    }
    if param.view(Role::Average).is_some() && !averages {
        return Err("it has an average view, but the optimizer has no `average_decay`".into());
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Claim {
    entry: usize,
    role: Role,
    /// A buffer and a byte in it, which order all ranges on one line.
    start: (usize, u64),
    end: (usize, u64),
}

/// Gradients that are only read may overlap each other; nothing else may overlap.
fn find_overlap(entries: &[Entry], writes_grads: bool) -> Option<[Claim; 2]> {
    let mut claims = Vec::new();
    for (entry, Entry { len, spans, .. }) in entries.iter().enumerate().filter(|(_, e)| e.len > 0) {
        for (role, span) in Role::ALL.into_iter().zip(spans) {
            let Some(Span { buffer, start, width }) = *span else { continue };
            claims.push(Claim {
                entry,
                role,
                start: (buffer, start),
                end: (buffer, start + len * width),
            });
        }
    }
    claims.sort_by_key(|claim| claim.start);
    let only_read = |claim: &Claim| claim.role == Role::Grad && !writes_grads;
    let mut claims = claims.into_iter();
    let mut furthest = claims.next()?;
    for claim in claims {
        if claim.start < furthest.end && !(only_read(&claim) && only_read(&furthest)) {
            return Some([furthest, claim]);
        }
        if claim.end > furthest.end {
            furthest = claim;
        }
    }
    None
}
