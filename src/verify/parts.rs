//! Tensors in parts of bounded size, so that any model can be checked in bounded memory.

use std::ops::Range;

use super::compare::Snapshot;
use crate::view::ByRole;
use crate::{Dtype, Optimizer, Param, Result, Rule, View};

const PART: u64 = 1 << 16;
const BATCH: u64 = 1 << 21;

/// It holds no view, because in a browser those cannot be shared with rayon.
pub(super) struct Part {
    pub tensor: usize,
    /// All `None` for a tensor that is not bound.
    pub dtypes: ByRole<Dtype>,
    pub range: Range<u64>,
}

impl Part {
    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Each part's share of each of its tensor's views. `params` has a place for every tensor.
pub(super) fn views(parts: &[Part], params: &[Option<&Param>]) -> Result<Vec<View>> {
    let shares = parts.iter().flat_map(|part| {
        let roles = params[part.tensor].into_iter().flat_map(Param::roles);
        roles.map(|(_, view)| view.slice(part.range.clone()))
    });
    shares.collect()
}

pub(super) fn ranges(len: u64) -> impl Iterator<Item = Range<u64>> {
    (0..len.div_ceil(PART)).map(move |index| index * PART..len.min((index + 1) * PART))
}

/// Runs of items that are worth one transfer.
pub(super) fn batches<T>(items: &[T], len: impl Fn(&T) -> u64) -> Vec<Range<usize>> {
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

pub(super) async fn read<R: Rule>(
    optimizer: &Optimizer<R>,
    parts: &[Part],
    params: &[Option<&Param>],
) -> Result<Vec<Snapshot>> {
    let views = views(parts, params)?;
    let mut values = optimizer.gpu.read_all(&views).await?.into_iter();
    let ranges: Vec<_> = parts.iter().map(|part| (part.tensor, part.range.clone())).collect();
    let moments = optimizer.state.read(&optimizer.gpu, &ranges).await?;
    let snapshot = |(part, moments): (&Part, _)| {
        let views = part.dtypes.map(|dtype| dtype.and_then(|_| values.next()));
        Snapshot { views, moments }
    };
    Ok(parts.iter().zip(moments).map(snapshot).collect())
}
