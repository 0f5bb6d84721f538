//! Lays a case's tensors out in buffers, with guard values all around.

use crate::gpu::backend::Backend;
use crate::gpu::buffer::Region;
use crate::gpu::handle::Gpu;
use crate::gpu::view::{Param, View};
use crate::program::span::{ByRole, Role};
use crate::spec::dtype::Dtype;
use crate::spec::error::Result;

/// NaN in every type, so that a stray read spoils the norm or a weight.
const GUARD: u8 = 0xff;

/// Where a [`Case`](crate::verify::Case) puts its tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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

pub struct GuardedViews {
    pub params: Vec<Param>,
    buffers: Vec<wgpu::Buffer>,
}

impl GuardedViews {
    /// `tensors` have the type and length of each view. Every byte starts as a guard.
    pub fn new<'a>(
        gpu: &Gpu,
        layout: Layout,
        tensors: impl Iterator<Item = (&'a str, ByRole<(Dtype, u64)>)>,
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
        let places = |(name, views): (_, ByRole<(Dtype, u64)>)| {
            let places = Role::ALL.map(|role| {
                let (dtype, len) = views[role as usize]?;
                Some((dtype, len, place(role as usize, len * dtype.size())))
            });
            (name, places)
        };
        let places: Vec<_> = tensors.map(places).collect();

        let buffers = ends.iter().map(|end| {
            let size = end.next_multiple_of(4) + 4;
            gpu.create_buffer("case", size, &vec![GUARD; size as usize])
        });
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let view = |(dtype, len, (buffer, offset)): (_, _, (usize, _))| {
            View::new(&buffers[buffer], dtype, offset, len)
        };
        let params = places
            .into_iter()
            .map(|(name, places)| Param::from_views(name, places.map(|place| place.map(view))));
        Ok(Self { params: params.collect(), buffers })
    }

    /// Whether every byte outside the views is still a guard.
    pub async fn guards_hold(&self, gpu: &Gpu) -> Result<bool> {
        let mut outside = Vec::new();
        let mut origins = Vec::new();
        let regions: Vec<_> = self.buffers.iter().map(Region::whole).collect();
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
    use pollster::FutureExt;

    #[test]
    fn a_write_one_element_past_a_view_is_noticed() {
        let gpu = Gpu::open().block_on().unwrap();
        let views =
            |len| [Some((Dtype::Bf16, len)), Some((Dtype::F32, len)), None, None, None, None];
        for layout in [Layout::Packed, Layout::Unaligned, Layout::Pool, Layout::Separate] {
            let guarded =
                GuardedViews::new(&gpu, layout, [("a", views(3)), ("b", views(4))].into_iter())
                    .unwrap();
            for (len, holds) in [(3, true), (4, false)] {
                let view = View { len, ..guarded.params[0].weights().clone() };
                gpu.write(&view, &vec![1.0; len as usize]).block_on().unwrap();
                assert_eq!(guarded.guards_hold(&gpu).block_on().unwrap(), holds);
            }
        }
    }
}
