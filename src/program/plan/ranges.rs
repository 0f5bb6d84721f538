//! The ranges that a dispatch binds.
//!
//! Every range is bound writable, because one buffer cannot be bound both ways
//! in a dispatch. Writable bindings must not overlap, so ranges that would are merged.

use std::ops::Range;

use crate::program::span::{BufferId, ByRole, Role, Span};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindingRange {
    pub buffer: BufferId,
    pub bytes: Range<u64>,
    /// A bit for each role that lies in it.
    pub roles: u8,
}

/// What the ranges of one dispatch must keep to.
#[derive(Clone, Copy, Debug)]
pub struct RangeLimits {
    pub count: usize,
    pub bytes: u64,
    pub alignment: u64,
}

impl BindingRange {
    fn overlaps(&self, next: &Self) -> bool {
        self.buffer == next.buffer && next.bytes.start < self.bytes.end
    }

    fn joined(&self, next: &Self) -> Self {
        let bytes = self.bytes.start..self.bytes.end.max(next.bytes.end);
        Self { buffer: self.buffer, bytes, roles: self.roles | next.roles }
    }

    fn fits(&self, limits: &RangeLimits) -> bool {
        self.bytes.end - self.bytes.start <= limits.bytes
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles & 1 << role as u8 != 0
    }

    pub fn holds(&self, span: &Span) -> bool {
        self.buffer == span.buffer && self.bytes.contains(&span.start)
    }
}

/// Ranges that cover `ranges` and the spans too, if a dispatch can have such.
pub fn cover(
    ranges: &[BindingRange],
    spans: &ByRole<Span>,
    limits: &RangeLimits,
) -> Option<Vec<BindingRange>> {
    let added = Role::each(spans).map(|(role, span)| {
        let start = span.start / limits.alignment * limits.alignment;
        let bytes = start..span.bytes().end.next_multiple_of(4);
        BindingRange { buffer: span.buffer, bytes, roles: 1 << role as u8 }
    });
    let mut all: Vec<_> = ranges.iter().cloned().chain(added).collect();
    all.sort_by_key(|range| (range.buffer, range.bytes.start));
    merge_neighbours(&mut all, BindingRange::overlaps);
    if !all.iter().all(|range| range.fits(limits)) {
        return None;
    }
    merge_neighbours(&mut all, |a, b| a.buffer == b.buffer && a.joined(b).fits(limits));
    (all.len() <= limits.count).then_some(all)
}

fn merge_neighbours(
    ranges: &mut Vec<BindingRange>,
    should: impl Fn(&BindingRange, &BindingRange) -> bool,
) {
    ranges.dedup_by(|next, kept| {
        let merges = should(kept, next);
        if merges {
            *kept = kept.joined(next);
        }
        merges
    });
}
