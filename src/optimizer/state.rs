//! The buffers of an optimizer's state, and each tensor's place in them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::gpu::backend::Backend;
use crate::gpu::buffer::{Buffer, Region};
use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::rule::CompiledRule;
use crate::program::records::Counter;
use crate::program::span::{BufferId, Span, StateBuffer, StateKind};
use crate::program::state::placement::{Allocator, Placement, Request, StateRange};
use crate::spec::error::Result;
use crate::spec::rule::signature::{Scope, Signature};
use crate::spec::shape::Shape;

/// The most bytes that one copy of a fill moves.
const PATTERN_BYTES: u64 = 1 << 20;

/// What `Bindings` keep of a tensor, to tell when they have gone stale.
#[derive(Debug)]
pub struct Tag {
    pub name: String,
    /// What happened to the tensor, once something has.
    pub retired: OnceLock<&'static str>,
}

impl Tag {
    pub fn new(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.into(), retired: OnceLock::new() })
    }
}

#[derive(Debug)]
pub struct TensorEntry {
    pub tag: Arc<Tag>,
    /// The index of its compiled rule.
    pub rule: usize,
    pub placement: Placement,
    /// How many remaps have been recorded.
    pub remaps: u32,
    /// Where its column rates start among all of them.
    pub column_lr: Option<u32>,
}

#[derive(Debug)]
pub struct State<D: Backend> {
    /// In the order of the config's tensors.
    pub tensors: Vec<TensorEntry>,
    allocator: Allocator,
    buffers: HashMap<StateBuffer, D::Buffer>,
}

/// Room for some tensors, which becomes part of the state only when it is [committed](State::commit).
pub struct Reserved<D: Backend> {
    pub placements: Vec<Placement>,
    allocator: Allocator,
    buffers: HashMap<StateBuffer, D::Buffer>,
}

impl<D: Backend> State<D> {
    pub fn new(options: &KernelOptions) -> Self {
        let allocator = Allocator::new(options.page_bytes(), options.whole_buffer_bytes());
        Self { tensors: vec![], allocator, buffers: HashMap::new() }
    }

    pub fn reserve(&self, backend: &D, requests: &[Request<'_>]) -> Result<Reserved<D>> {
        let mut allocator = self.allocator.clone();
        let allocation = allocator.allocate(requests)?;
        let create = |(id, bytes)| Ok((id, backend.create_zeros("optimizer state", bytes)?));
        let buffers = allocation.buffers.into_iter().map(create).collect::<Result<_>>()?;
        Ok(Reserved { placements: allocation.placements, allocator, buffers })
    }

    /// Takes in the buffers, and hands back the placements.
    pub fn commit(&mut self, reserved: Reserved<D>) -> Vec<Placement> {
        self.buffers.extend(reserved.buffers);
        self.allocator = reserved.allocator;
        reserved.placements
    }

    /// Lets go of the buffers that no tensor has a part of any more.
    pub fn release_unused(&mut self) {
        let used = self.tensors.iter().flat_map(|tensor| tensor.placement.allocations());
        let used: HashSet<_> = used.chain(self.allocator.spare_allocation()).collect();
        self.buffers.retain(|id, _| used.contains(&id.allocation));
    }

    /// The bytes of all the moments.
    pub fn bytes(&self) -> u64 {
        let moments = self.buffers.iter().filter(|(id, _)| id.kind != StateKind::Counters);
        moments.map(|(_, buffer)| buffer.size()).sum()
    }

    pub fn buffer(&self, id: StateBuffer) -> &D::Buffer {
        &self.buffers[&id]
    }

    /// A buffer of the state, or of what has been reserved.
    pub fn buffer_or_reserved<'a>(
        &'a self,
        reserved: &'a Reserved<D>,
        id: StateBuffer,
    ) -> &'a D::Buffer {
        reserved.buffers.get(&id).unwrap_or_else(|| self.buffer(id))
    }

    pub fn region(&self, (id, bytes): StateRange) -> Region<'_, D::Buffer> {
        Region { buffer: self.buffer(id), bytes }
    }
}

pub fn range_of(span: Span) -> StateRange {
    let BufferId::State(buffer) = span.buffer else { unreachable!("it is a span of state") };
    (buffer, span.bytes())
}

/// The fresh state that is not zero, as patterns to repeat over ranges. New buffers are zeros.
#[derive(Default)]
pub struct Fills(Vec<(Vec<u8>, Vec<StateRange>)>);

impl Fills {
    fn add(&mut self, pattern: &[u8], ranges: impl Iterator<Item = StateRange>) {
        if pattern.iter().all(|&byte| byte == 0) {
            return;
        }
        let mut merged: Vec<StateRange> = Vec::new();
        for (buffer, bytes) in ranges {
            match merged.last_mut() {
                Some((last, run)) if *last == buffer && run.end == bytes.start => {
                    run.end = bytes.end
                }
                _ => merged.push((buffer, bytes)),
            }
        }
        self.0.extend((!merged.is_empty()).then(|| (pattern.into(), merged)));
    }

    /// For the moments of tensors that start as `signature` says.
    pub fn add_moments(
        &mut self,
        rule: &CompiledRule,
        signature: &Signature,
        tensors: &[(&Shape, &Placement)],
    ) {
        let granule = rule.codec.granule();
        let starts: Vec<_> =
            signature.per(Scope::Element).map(|m| vec![m.start(); granule as usize]).collect();
        if starts.iter().any(|values| values[0] != 0.0) {
            for (plane, pattern) in rule.codec.planes.iter().zip(rule.codec.encode(&starts)) {
                let ranges = tensors.iter().flat_map(|(shape, placement)| {
                    placement.ranges(plane, 0..shape.elements().next_multiple_of(granule))
                });
                self.add(&pattern, ranges);
            }
        }
        for moment in signature.per(Scope::Row).chain(signature.per(Scope::Column)) {
            let spans = tensors
                .iter()
                .filter_map(|(shape, place)| place.line_span(signature, shape, moment.scope));
            self.add(&moment.start().to_le_bytes(), spans.map(range_of));
        }
    }

    pub fn add_counters(&mut self, signature: &Signature, tensors: &[(&Shape, &Placement)]) {
        let mut counter = Counter::default();
        counter
            .state
            .iter_mut()
            .zip(signature.per(Scope::Tensor))
            .for_each(|(value, m)| *value = m.start());
        self.add(
            bytemuck::bytes_of(&counter),
            tensors.iter().map(|(_, place)| place.counter_range()),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes the patterns' buffers, and returns a function that records the copies.
    pub fn prepare<'a, D: Backend>(
        self,
        backend: &'a D,
        buffer: impl Fn(StateBuffer) -> &'a D::Buffer,
    ) -> Result<impl FnOnce(&mut D::Encoder)> {
        let size = |(_, bytes): &(_, Range<u64>)| bytes.end - bytes.start;
        let sources = self.0.into_iter().map(|(pattern, ranges)| {
            let longest = ranges.iter().map(size).max().unwrap_or(0).min(PATTERN_BYTES);
            let repeated = pattern.repeat((longest as usize / pattern.len()).max(1));
            Ok((backend.create_buffer("fresh state", repeated.len() as u64, &repeated)?, ranges))
        });
        let sources = sources.collect::<Result<Vec<_>>>()?;
        Ok(move |encoder: &mut D::Encoder| {
            for (source, ranges) in &sources {
                for (id, bytes) in ranges {
                    for start in bytes.clone().step_by(source.size() as usize) {
                        let from = Region {
                            buffer: source,
                            bytes: 0..source.size().min(bytes.end - start),
                        };
                        backend.record_copy(encoder, from, buffer(*id), start);
                    }
                }
            }
        })
    }
}
