//! Tensors in parts of bounded size, so that any model can be checked in bounded memory.

use std::ops::Range;

use crate::gpu::view::{Param, View};
use crate::optimizer::facade::Optimizer;
use crate::program::span::{ByRole, Role};
use crate::spec::dtype::Dtype;
use crate::spec::error::Result;
use crate::spec::rule::interface::Rule;

pub const PART: u64 = 1 << 16;
const BATCH: u64 = 1 << 21;

/// It holds no view, because in a browser those cannot be shared with rayon.
pub struct Part {
    pub tensor: usize,
    /// Those of the views that have a value for each of the tensor's elements.
    pub dtypes: ByRole<Dtype>,
    pub range: Range<u64>,
}

impl Part {
    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Everything about one part's elements.
#[derive(Clone, Debug, Default)]
pub struct Values {
    pub views: ByRole<Vec<f32>>,
    pub moments: Vec<Vec<f32>>,
}

impl Values {
    pub fn view(&self, role: Role) -> &[f32] {
        self.views[role as usize].as_deref().unwrap_or_default()
    }
}

/// Each part's share of each of its views. `params` has a place for every tensor.
pub fn views(parts: &[Part], params: &[Option<&Param>]) -> Result<Vec<View>> {
    let shares = parts.iter().flat_map(|part| {
        let views =
            Role::each(&part.dtypes).filter_map(|(role, _)| params[part.tensor]?.view(role));
        views.map(|view| view.slice(part.range.clone()))
    });
    shares.collect()
}

/// Runs of items that are worth one transfer.
pub fn batches<T>(items: &[T], len: impl Fn(&T) -> u64) -> Vec<Range<usize>> {
    let (mut batches, mut start, mut elements) = (Vec::new(), 0, 0);
    for (index, item) in items.iter().enumerate() {
        elements += len(item);
        if elements >= BATCH || index + 1 == items.len() {
            batches.push(start..index + 1);
            (start, elements) = (index + 1, 0);
        }
    }
    batches
}

pub async fn read<R: Rule>(
    optimizer: &Optimizer<R>,
    parts: &[Part],
    params: &[Option<&Param>],
) -> Result<Vec<Values>> {
    let views = views(parts, params)?;
    let mut values = optimizer.backend.read_all(&views).await?.into_iter();
    let ranges: Vec<_> = parts.iter().map(|part| (part.tensor, part.range.clone())).collect();
    let moments = optimizer.read_elements(&ranges).await?;
    let of_part = |(part, moments): (&Part, _)| Values {
        views: part.dtypes.map(|dtype| dtype.and_then(|_| values.next())),
        moments,
    };
    Ok(parts.iter().zip(moments).map(of_part).collect())
}
