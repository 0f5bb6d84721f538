//! Tensors in parts of bounded size, so that any model can be checked in bounded memory.

use std::ops::Range;

use super::compare::Snapshot;
use crate::{Optimizer, Param, Result, Rule, View};

const PART: u64 = 1 << 16;
const BATCH: u64 = 1 << 21;

pub(super) struct Part<'a> {
    pub tensor: usize,
    /// `None` for a tensor that is not bound.
    pub param: Option<&'a Param>,
    pub range: Range<u64>,
}

impl Part<'_> {
    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The part's share of each of its tensor's views.
    pub fn views(&self) -> impl Iterator<Item = Result<View>> {
        self.param
            .into_iter()
            .flat_map(Param::roles)
            .map(|(_, view)| view.slice(self.range.clone()))
    }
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
    parts: &[Part<'_>],
) -> Result<Vec<Snapshot>> {
    let views = parts.iter().flat_map(Part::views).collect::<Result<Vec<_>>>()?;
    let mut values = optimizer.gpu.read_all(&views).await?.into_iter();
    let ranges: Vec<_> = parts.iter().map(|part| (part.tensor, part.range.clone())).collect();
    let moments = optimizer.state.read(&optimizer.gpu, &ranges).await?;
    let snapshot = |(part, moments): (&Part<'_>, _)| {
        let views = std::array::from_fn(|role| {
            part.param?.views[role].as_ref().and_then(|_| values.next())
        });
        Snapshot { views, moments }
    };
    Ok(parts.iter().zip(moments).map(snapshot).collect())
}
