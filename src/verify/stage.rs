//! Lays a case's tensors out in buffers, with guard values all around.

use crate::gpu::Region;
use crate::view::{ByRole, Role};
use crate::{Dtype, Gpu, Param, Result, View};

/// NaN in every type, so that a stray read spoils the norm or a weight.
const GUARD: u8 = 0xff;

/// Where a [`Case`](super::Case) puts its tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One buffer for each kind of view, with each tensor at a multiple of 16 bytes.
    Packed,
    /// The same, at offsets that are only multiples of 4 and differ between the views.
    Unaligned,
    /// One buffer for everything, as tight as guards allow.
    Pool,
    /// A buffer for each view.
    Separate,
}

pub(super) struct Stage {
    pub params: Vec<Param>,
    buffers: Vec<wgpu::Buffer>,
}

impl Stage {
    /// Every byte starts as a guard.
    pub fn new<'a>(
        gpu: &Gpu,
        layout: Layout,
        tensors: impl Iterator<Item = (&'a str, u64)>,
        dtypes: ByRole<Dtype>,
    ) -> Result<Self> {
        let mut ends: Vec<u64> = Vec::new();
        let mut place = |role: usize, bytes: u64| {
            let buffer = match layout {
                Layout::Packed | Layout::Unaligned => role,
                Layout::Pool => 0,
                Layout::Separate => ends.len(),
            };
            ends.resize(ends.len().max(buffer + 1), 0);
            let after_guard = ends[buffer].next_multiple_of(4) + 4;
            let offset = match layout {
                Layout::Packed | Layout::Separate => after_guard.next_multiple_of(16),
                Layout::Unaligned => after_guard + 8 * role as u64,
                Layout::Pool => after_guard,
            };
            ends[buffer] = offset + bytes;
            (buffer, offset)
        };
        let places = |len: u64| {
            Role::ALL.map(|role| {
                dtypes[role as usize].map(|dtype| (dtype, place(role as usize, len * dtype.size())))
            })
        };
        let (names, lens): (Vec<_>, Vec<_>) = tensors.unzip();
        let places: Vec<_> = lens.iter().copied().map(places).collect();

        let guarded = |end: &u64| vec![GUARD; end.next_multiple_of(4) as usize + 4];
        let buffers = ends
            .iter()
            .map(|end| gpu.buffer_with("case", wgpu::BufferUsages::empty(), &guarded(end)));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let params = names.into_iter().zip(lens).zip(places).map(|((name, len), places)| {
            let view = |(dtype, (buffer, offset)): (Dtype, (usize, u64))| {
                View::new(&buffers[buffer], dtype, offset, len)
            };
            Param { name: name.to_owned(), views: places.map(|place| place.map(view)) }
        });
        Ok(Self { params: params.collect(), buffers })
    }

    /// Whether every byte outside the views is still a guard.
    pub async fn guards_hold(&self, gpu: &Gpu) -> Result<bool> {
        let mut outside = Vec::new();
        let mut origins = Vec::new();
        let regions: Vec<_> =
            self.buffers.iter().map(|buffer| Region { buffer, bytes: 0..buffer.size() }).collect();
        gpu.download(&regions, |index, bytes| {
            origins.resize(index + 1, outside.len());
            outside.extend_from_slice(bytes);
            Ok(())
        })
        .await?;
        for (_, view) in self.params.iter().flat_map(Param::roles) {
            let buffer = self.buffers.iter().position(|buffer| *buffer == view.buffer);
            let origin = origins[buffer.expect("the views are in these buffers")];
            outside[origin..][view.bytes().start as usize..view.bytes().end as usize].fill(GUARD);
        }
        Ok(outside.iter().all(|&byte| byte == GUARD))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Blocking;

    #[test]
    fn a_write_one_element_past_a_view_is_noticed() {
        let gpu = Gpu::open().block_on().unwrap();
        let dtypes = [Some(Dtype::Bf16), Some(Dtype::F32), None, None];
        for layout in [Layout::Packed, Layout::Unaligned, Layout::Pool, Layout::Separate] {
            let stage = Stage::new(&gpu, layout, [("a", 3), ("b", 4)].into_iter(), dtypes).unwrap();
            for (len, holds) in [(3, true), (4, false)] {
                let view = View { len, ..stage.params[0].weights().clone() };
                gpu.write(&view, &vec![1.0; len as usize]).block_on().unwrap();
                assert_eq!(stage.guards_hold(&gpu).block_on().unwrap(), holds);
            }
        }
    }
}
