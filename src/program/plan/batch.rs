//! Gathers chunks into dispatches.

use super::cut::Chunk;
use super::ranges::{BindingRange, RangeLimits, cover};
use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::variant::{Pass, Variant, ViewBindings};
use crate::program::records::Location;
use crate::program::span::{Role, Span};
use crate::spec::error::Result;

/// The chunks of one dispatch. They have the same variant and pages.
#[derive(Debug)]
pub struct Batch {
    pub chunks: Vec<Chunk>,
    /// No two overlap.
    pub ranges: Vec<BindingRange>,
    pub tiles: u64,
    elements: u64,
    limits: BatchLimits,
}

#[derive(Clone, Copy, Debug)]
struct BatchLimits {
    ranges: RangeLimits,
    array_len: usize,
    tiles: u64,
    /// See [`Tuning::gather_below`](crate::Tuning::gather_below).
    gather_below: u64,
}

impl BatchLimits {
    fn of(options: &KernelOptions, variant: &Variant) -> Result<Self> {
        let (listed, array_len) = (options.listed_ranges(variant)?, options.array_len(variant));
        let ranges = RangeLimits {
            count: listed.max(array_len),
            bytes: options.range_bytes(),
            alignment: options.alignment(),
        };
        let gather_below = match variant.pass {
            // A remap then needs the same few kernels whatever its size.
            Pass::Gather | Pass::GatherQ8 => 0,
            _ if array_len > 0 => u64::MAX,
            _ => options.tuning.gather_below,
        };
        Ok(Self { ranges, array_len, tiles: options.max_tiles(), gather_below })
    }
}

impl Batch {
    pub fn variant(&self) -> &Variant {
        &self.chunks[0].variant
    }

    /// An array is worth its indirection only where some role has several ranges to choose from.
    pub fn view_bindings(&self) -> ViewBindings {
        let roles: Vec<_> = self.ranges.iter().map(|range| range.roles).collect();
        let places: u32 = roles.iter().map(|roles| roles.count_ones()).sum();
        let chooses = places > roles.iter().fold(0, |all, roles| all | roles).count_ones();
        if chooses && roles.len() <= self.limits.array_len {
            ViewBindings::Arrays
        } else {
            ViewBindings::Listed(roles)
        }
    }

    /// Where a span lies among `ranges`, which are these or those of one array.
    pub fn locate<'a>(ranges: impl IntoIterator<Item = &'a BindingRange>, span: &Span) -> Location {
        let found = (0..).zip(ranges).find(|(_, range)| range.holds(span));
        let (binding, range) = found.expect("the ranges cover every chunk");
        Location { binding, offset: ((span.start - range.bytes.start) / span.dtype.size()) as u32 }
    }

    /// Whether the chunk fits. If so, the ranges now cover it.
    fn make_room(&mut self, chunk: &Chunk) -> bool {
        let alike = |first: &Chunk| (first.variant, first.pages) == (chunk.variant, chunk.pages);
        let tiles = self.tiles + chunk.tiles;
        let is_first = self.chunks.is_empty();
        if !self.chunks.first().is_none_or(alike) || (tiles > self.limits.tiles && !is_first) {
            return false;
        }
        let Some(ranges) = cover(&self.ranges, &chunk.spans, &self.limits.ranges) else {
            return false;
        };
        let gathers = !is_first && ranges.len() > self.ranges.len();
        if gathers && self.elements + chunk.len >= self.limits.gather_below {
            return false;
        }
        (self.ranges, self.tiles, self.elements) = (ranges, tiles, self.elements + chunk.len);
        true
    }
}

pub fn batch(options: &KernelOptions, mut chunks: Vec<Chunk>) -> Result<Vec<Batch>> {
    let sorts_by_size = options.tuning.max_array_slots == 0;
    chunks.sort_by_cached_key(|chunk| {
        let is_large = sorts_by_size && chunk.len >= options.tuning.gather_below;
        let first_span = Role::each(&chunk.spans).next().map(|(_, span)| (span.buffer, span.start));
        (chunk.variant, chunk.pages, is_large, first_span)
    });
    let mut batches: Vec<Batch> = Vec::new();
    for chunk in chunks {
        if !batches.last_mut().is_some_and(|open| open.make_room(&chunk)) {
            let limits = BatchLimits::of(options, &chunk.variant)?;
            let mut fresh = Batch { chunks: vec![], ranges: vec![], tiles: 0, elements: 0, limits };
            assert!(fresh.make_room(&chunk), "a chunk is cut to fit a dispatch of its own");
            batches.push(fresh);
        }
        batches.last_mut().expect("there is one by now").chunks.push(chunk);
    }
    // Dispatches with the same count of ranges for each role then share a pipeline.
    batches.iter_mut().for_each(|batch| batch.ranges.sort_by_key(|range| range.roles));
    Ok(batches)
}
