//! Where each tensor's state lies.
//!
//! Tensors that are added together are packed into shared **pages**, each of which fits a binding,
//! so that they can share a dispatch. A page never moves or grows: a tensor that is added or
//! resized later gets new pages, and a page is freed when its last tensor has left.

use std::collections::BTreeMap;
use std::ops::Range;

use super::codec::{Codec, Plane};
use super::q8::BLOCK;
use crate::program::records::Counter;
use crate::program::span::{BufferId, Span, StateBuffer, StateKind};
use crate::spec::dtype::Dtype;
use crate::spec::error::{Result, require_limit};
use crate::spec::rule::signature::{Scope, Signature};
use crate::spec::shape::Shape;

/// A matrix this large has pages of its own, so that remapping it leaves no hole in a shared one.
/// Beside its work, one more dispatch costs nothing.
const OWN_PAGES_FROM: u64 = 1 << 24;
/// Counters are allocated with this many to spare, for tensors that are added later.
const SPARE_COUNTERS: u64 = 256;

/// The default is that of a rule with no element state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Page {
    pub allocation: u64,
    /// The elements in each plane.
    pub len: u64,
}

impl Page {
    pub fn buffer(self, kind: StateKind) -> StateBuffer {
        StateBuffer { allocation: self.allocation, kind }
    }
}

/// The part of a tensor that lies in one page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub page: Page,
    /// The first element's index in the page.
    pub offset: u64,
    pub elements: Range<u64>,
}

impl Segment {
    /// The segment of a whole tensor that has no element state.
    pub fn stateless(len: u64) -> Self {
        Self { page: Page::default(), offset: 0, elements: 0..len }
    }

    /// Where a plane keeps the segment's first element.
    pub fn start(&self, plane: &Plane) -> (StateBuffer, u64) {
        let blocks = (plane.index * self.page.len + self.offset) / BLOCK as u64;
        (self.page.buffer(plane.kind), blocks * plane.width)
    }
}

/// Bytes of a state buffer.
pub type StateRange = (StateBuffer, Range<u64>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub segments: Vec<Segment>,
    /// The rows' state and then the columns', as f32.
    pub lines: Option<(StateBuffer, Range<u64>)>,
    /// A buffer of counters, and an index in it.
    pub counter: (StateBuffer, u64),
}

impl Placement {
    /// Where one plane keeps some of the elements, from the start of a block.
    pub fn ranges(&self, plane: &Plane, elements: Range<u64>) -> impl Iterator<Item = StateRange> {
        let last = self.segments.last().map_or(0, |segment| segment.elements.end);
        self.segments.iter().filter_map(move |segment| {
            // A range may run on into the padding after the tensor.
            let end = if segment.elements.end == last { u64::MAX } else { segment.elements.end };
            let part = elements.start.max(segment.elements.start)..elements.end.min(end);
            let (buffer, origin) = segment.start(plane);
            let byte = |element| origin + plane.bytes(element - segment.elements.start);
            (!part.is_empty()).then(|| (buffer, byte(part.start)..byte(part.end)))
        })
    }

    /// The values of a moment for each row or each column.
    pub fn line_span(&self, signature: &Signature, shape: &Shape, scope: Scope) -> Option<Span> {
        let (buffer, values) = self.lines.as_ref().filter(|_| signature.has(scope))?;
        let before = if scope == Scope::Column { signature.len(Scope::Row, shape) } else { 0 };
        let (start, len) = (4 * (values.start + before), signature.len(scope, shape));
        Some(Span { buffer: BufferId::State(*buffer), start, len, dtype: Dtype::F32 })
    }

    pub fn counter_range(&self) -> StateRange {
        let (size, (buffer, index)) = (size_of::<Counter>() as u64, self.counter);
        (buffer, index * size..(index + 1) * size)
    }

    /// Every allocation that it has a part of.
    pub fn allocations(&self) -> impl Iterator<Item = u64> {
        let others = self.lines.iter().map(|(buffer, _)| buffer).chain([&self.counter.0]);
        let pages = self.segments.iter().map(|segment| segment.page.allocation);
        pages.chain(others.map(|buffer| buffer.allocation))
    }
}

/// A tensor to find room for.
pub struct Request<'a> {
    /// Tensors share pages only if this is the same.
    pub rule: usize,
    pub signature: &'a Signature,
    pub codec: &'a Codec,
    pub shape: &'a Shape,
    /// The counter that it keeps, if it has one.
    pub counter: Option<(StateBuffer, u64)>,
}

#[derive(Clone, Debug)]
pub struct Allocator {
    /// The most that a page may take, and that a buffer of lines or counters may.
    page_bytes: u64,
    buffer_bytes: u64,
    allocations: u64,
    /// Counters that no tensor has had yet.
    spare: Option<(StateBuffer, Range<u64>)>,
}

/// The placement of each request, and the size of each buffer to create.
pub struct Allocation {
    pub placements: Vec<Placement>,
    pub buffers: BTreeMap<StateBuffer, u64>,
}

impl Allocator {
    pub fn new(page_bytes: u64, buffer_bytes: u64) -> Self {
        Self { page_bytes, buffer_bytes, allocations: 0, spare: None }
    }

    fn next(&mut self, kind: StateKind) -> StateBuffer {
        self.allocations += 1;
        StateBuffer { allocation: self.allocations, kind }
    }

    /// The buffer of spare counters, which must be kept even if no tensor uses it.
    pub fn spare_allocation(&self) -> Option<u64> {
        self.spare.as_ref().map(|(buffer, _)| buffer.allocation)
    }

    pub fn allocate(&mut self, requests: &[Request<'_>]) -> Result<Allocation> {
        let (mut buffers, mut placements) = (BTreeMap::new(), Vec::with_capacity(requests.len()));
        let (mut page_lens, mut open_pages) = (BTreeMap::new(), BTreeMap::new());
        let mut open_lines = None;
        for (index, request) in requests.iter().enumerate() {
            let alone = request.shape.rank() > 1 && request.shape.elements() >= OWN_PAGES_FROM;
            let open = if alone { &mut None } else { open_pages.entry(request.rule).or_default() };
            let segments = self.place_elements(request, open, &mut page_lens);
            let lines = self.place_lines(request, &mut open_lines, &mut buffers)?;
            let left = (requests.len() - index) as u64;
            let counter = request.counter.unwrap_or_else(|| self.place_counter(left, &mut buffers));
            placements.push(Placement { segments, lines, counter });
        }
        for (placement, request) in placements.iter_mut().zip(requests) {
            for Segment { page, .. } in &mut placement.segments {
                page.len = page_lens.get(&page.allocation).copied().unwrap_or(0);
                for plane in &request.codec.planes {
                    let bytes = page.len / BLOCK as u64 * request.codec.width(plane.kind);
                    buffers.insert(page.buffer(plane.kind), bytes);
                }
            }
        }
        Ok(Allocation { placements, buffers })
    }

    /// A tensor that spans pages is cut between rows, if a page can hold some whole ones.
    fn place_elements(
        &mut self,
        Request { codec, shape, .. }: &Request<'_>,
        open: &mut Option<u64>,
        page_lens: &mut BTreeMap<u64, u64>,
    ) -> Vec<Segment> {
        let (len, granule) = (shape.elements(), codec.granule());
        let Some(width) = codec.planes.iter().map(|plane| codec.width(plane.kind)).max() else {
            return vec![Segment::stateless(len)];
        };
        let capacity = (self.page_bytes / width * BLOCK as u64 / granule).max(1) * granule;
        let whole_rows = rows_to_fill(shape.columns(), granule) * shape.columns();
        let unit = if whole_rows <= capacity { whole_rows } else { granule };
        let (mut segments, mut first) = (Vec::new(), 0);
        while first < len {
            let allocation = *open.get_or_insert_with(|| self.next(StateKind::Floats).allocation);
            let used = page_lens.entry(allocation).or_insert(0);
            let room = capacity - *used;
            let taken = if len - first <= room { len - first } else { room / unit * unit };
            if taken > 0 {
                let page = Page { allocation, len: 0 };
                segments.push(Segment { page, offset: *used, elements: first..first + taken });
                (*used, first) = (*used + taken.next_multiple_of(granule), first + taken);
            }
            if first < len {
                *open = None;
            }
        }
        segments
    }

    fn place_lines(
        &mut self,
        Request { signature, shape, .. }: &Request<'_>,
        open: &mut Option<StateBuffer>,
        buffers: &mut BTreeMap<StateBuffer, u64>,
    ) -> Result<Option<(StateBuffer, Range<u64>)>> {
        let scopes = [Scope::Row, Scope::Column].into_iter().filter(|&scope| signature.has(scope));
        let bytes = 4 * scopes.map(|scope| signature.len(scope, shape)).sum::<u64>();
        if bytes == 0 {
            return Ok(None);
        }
        require_limit("max_storage_buffer_binding_size", bytes, self.buffer_bytes)?;
        open.take_if(|buffer| buffers[buffer] + bytes > self.buffer_bytes);
        let buffer = *open.get_or_insert_with(|| self.next(StateKind::Lines));
        let used = buffers.entry(buffer).or_insert(0);
        *used += bytes;
        Ok(Some((buffer, (*used - bytes) / 4..*used / 4)))
    }

    /// A counter is never used twice, so a new tensor's is always zero.
    fn place_counter(
        &mut self,
        wanted: u64,
        buffers: &mut BTreeMap<StateBuffer, u64>,
    ) -> (StateBuffer, u64) {
        loop {
            if let Some((buffer, spare)) = &mut self.spare
                && let Some(index) = spare.next()
            {
                return (*buffer, index);
            }
            let size = size_of::<Counter>() as u64;
            let count = (wanted + SPARE_COUNTERS).min(self.buffer_bytes / size);
            let buffer = self.next(StateKind::Counters);
            buffers.insert(buffer, count * size);
            self.spare = Some((buffer, 0..count));
        }
    }
}

/// The fewest rows that make a multiple of `granule` elements, which is a power of two.
pub fn rows_to_fill(columns: u64, granule: u64) -> u64 {
    granule >> columns.trailing_zeros().min(granule.ilog2())
}
