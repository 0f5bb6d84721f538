//! Where the moments live: tensors end to end, in shards that each fit one binding.

mod access;
mod codec;
pub(crate) mod q8;
mod tally;

pub use access::TensorState;
pub(crate) use codec::{Codec, block_of};
pub use tally::Report;
pub(crate) use tally::{Progress, Status, Tally};

use std::ops::Range;

use crate::gpu::Region;
use crate::{Config, Gpu, Result, Rule};

/// Each tensor's state is padded to whole blocks of this many elements.
pub(crate) const BLOCK: usize = 16;

/// The most bytes that one copy of the initial fill moves.
const PATTERN_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct State {
    pub codec: Codec,
    widths: Vec<u64>,
    /// Blocks in every shard but the last.
    capacity: u64,
    /// The first block of each tensor, counted across shards.
    starts: Vec<u64>,
    pub shards: Vec<Shard>,
}

#[derive(Debug)]
pub(crate) struct Shard {
    blocks: u64,
    /// The moments' planes end to end, then the scales if there are any. None for a rule with no state.
    pub buffers: Vec<wgpu::Buffer>,
}

/// The part of a tensor that lies in one shard, in elements.
pub(crate) struct Segment {
    pub shard: usize,
    pub in_shard: u64,
    pub in_tensor: u64,
    pub len: u64,
}

impl State {
    pub fn new<R: Rule>(
        gpu: &Gpu,
        config: &Config<R>,
        codec: Codec,
        shard_bytes: u64,
    ) -> Result<Self> {
        let mut total = 0;
        let mut starts = Vec::with_capacity(config.tensors.len());
        for tensor in &config.tensors {
            starts.push(total);
            total += tensor.len.div_ceil(BLOCK as u64);
        }
        let widths = codec.widths();
        let (moments, scales) = widths.split_at(codec.codes.len());
        let buffer_widths = [moments, scales].map(|planes| planes.iter().sum::<u64>());
        let capacity = shard_bytes.checked_div(buffer_widths[0]).unwrap_or(total).max(1);
        let shard = |index: u64| {
            let blocks = capacity.min(total - index * capacity);
            let used = buffer_widths.iter().filter(|&&width| width > 0);
            let buffers = used.map(|width| gpu.buffer("optimizer state", blocks * width));
            Ok(Shard { blocks, buffers: buffers.collect::<Result<_>>()? })
        };
        let shards = (0..total.div_ceil(capacity)).map(shard).collect::<Result<_>>()?;
        Ok(Self { codec, widths, capacity, starts, shards })
    }

    pub fn bytes(&self) -> u64 {
        self.shards.iter().flat_map(|shard| &shard.buffers).map(wgpu::Buffer::size).sum()
    }

    /// 16-byte rows from one moment's plane to the next.
    pub fn plane_rows(&self, shard: usize) -> u64 {
        self.widths.first().map_or(0, |width| self.shards[shard].blocks * width / 16)
    }

    /// Splits some of a tensor's elements among the shards. The range may run on into later tensors.
    pub fn segments(&self, tensor: usize, elements: Range<u64>) -> impl Iterator<Item = Segment> {
        let (origin, room) = (self.starts[tensor] * BLOCK as u64, self.capacity * BLOCK as u64);
        let mut in_tensor = elements.start;
        std::iter::from_fn(move || {
            let (shard, in_shard) = ((origin + in_tensor) / room, (origin + in_tensor) % room);
            let len = (elements.end - in_tensor).min(room - in_shard);
            let segment = Segment { shard: shard as usize, in_shard, in_tensor, len };
            in_tensor += len;
            (len > 0).then_some(segment)
        })
    }

    /// Where one plane keeps some of a tensor's elements, from the start of a block.
    pub fn regions(
        &self,
        tensor: usize,
        plane: usize,
        elements: Range<u64>,
    ) -> impl Iterator<Item = Region<'_>> {
        self.segments(tensor, elements).map(move |segment| {
            let (shard, width) = (&self.shards[segment.shard], self.widths[plane]);
            let (buffer, origin) = match plane < self.codec.codes.len() {
                true => (&shard.buffers[0], plane as u64 * shard.blocks * width),
                false => (&shard.buffers[1], 0),
            };
            let start = origin + segment.in_shard / BLOCK as u64 * width;
            Region { buffer, bytes: start..start + self.codec.plane_bytes(width, segment.len) }
        })
    }

    /// Buffers start as zeros, which is zero in either format. This fills in other starts.
    pub fn fill_initial<R: Rule>(&self, gpu: &Gpu, config: &Config<R>) -> Result<()> {
        let mut first_tensor = 0;
        for tensors in config.tensors.chunk_by(|a, b| a.group == b.group) {
            let moments = config.groups[tensors[0].group].rule.moments();
            let block: Vec<_> = moments.iter().map(|m| vec![m.initial as f32; BLOCK]).collect();
            let len = tensors.iter().map(|t| t.len.next_multiple_of(BLOCK as u64)).sum();
            if moments.iter().any(|moment| moment.initial != 0.0) {
                for (plane, bytes) in self.codec.encode(&block).iter().enumerate() {
                    fill(gpu, self.regions(first_tensor, plane, 0..len).collect(), bytes)?;
                }
            }
            first_tensor += tensors.len();
        }
        Ok(())
    }
}

/// Repeats `bytes` over each region.
fn fill(gpu: &Gpu, regions: Vec<Region<'_>>, bytes: &[u8]) -> Result<()> {
    let longest = regions.iter().map(Region::len).max().unwrap_or(0);
    if longest == 0 || bytes.iter().all(|&byte| byte == 0) {
        return Ok(());
    }
    let pattern = bytes.repeat(longest.min(PATTERN_BYTES) as usize / bytes.len());
    let source = gpu.buffer_with("initial state", wgpu::BufferUsages::empty(), &pattern)?;
    let copies = |encoder: &mut wgpu::CommandEncoder| {
        for Region { buffer, bytes } in regions {
            for start in bytes.clone().step_by(pattern.len()) {
                let len = source.size().min(bytes.end - start);
                encoder.copy_buffer_to_buffer(&source, 0, buffer, start, len);
            }
        }
    };
    gpu.guarded("filling the state", || _ = gpu.submit(copies))
}
