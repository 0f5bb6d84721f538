//! Reading buffers back.

use std::collections::VecDeque;
use std::ops::Range;

use super::staging::{Copies, Staging};
use crate::{Error, Gpu, Result, View};

/// Bytes of a buffer, from a multiple of 4.
#[derive(Clone, Debug)]
pub(crate) struct Region<'a> {
    pub buffer: &'a wgpu::Buffer,
    pub bytes: Range<u64>,
}

impl<'a> Region<'a> {
    pub fn of(view: &'a View) -> Self {
        Self { buffer: &view.buffer, bytes: view.bytes() }
    }

    pub fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

impl Gpu {
    /// Reads a view back, after all work submitted so far. Its buffer needs `COPY_SRC`.
    pub async fn read(&self, view: &View) -> Result<Vec<f32>> {
        Ok(self.read_all([view]).await?.remove(0))
    }

    /// Reads several views back, waiting once for many small ones.
    pub async fn read_all(&self, views: impl IntoIterator<Item = &View>) -> Result<Vec<Vec<f32>>> {
        let views: Vec<_> = views.into_iter().collect();
        for view in &views {
            view.check(wgpu::BufferUsages::COPY_SRC)
                .map_err(|problem| Error::Invalid(format!("the view to read {problem}")))?;
        }
        let regions: Vec<_> = views.iter().map(|view| Region::of(view)).collect();
        let mut values: Vec<_> = views.iter().map(|v| Vec::with_capacity(v.len as usize)).collect();
        self.download(&regions, |index, bytes| {
            views[index].dtype.decode(bytes, &mut values[index]);
            Ok(())
        })
        .await?;
        Ok(values)
    }

    /// The bytes of all the regions, end to end.
    pub(crate) async fn read_bytes(&self, regions: &[Region<'_>]) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        self.download(regions, |_, bytes| {
            all.extend_from_slice(bytes);
            Ok(())
        })
        .await?;
        Ok(all)
    }

    /// Hands `sink` each region's index and bytes, in order, a bounded part at a time.
    pub(crate) async fn download(
        &self,
        regions: &[Region<'_>],
        mut sink: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let total = regions.iter().map(|region| region.len().next_multiple_of(4)).sum();
        let staging = Staging::new(self, wgpu::MapMode::Read, total)?;
        let mut left: VecDeque<_> =
            regions.iter().cloned().enumerate().filter(|(_, r)| r.len() > 0).collect();
        while !left.is_empty() {
            let mut parts = Vec::new();
            let mut copies = Copies::default();
            while let Some((index, region)) = left.front_mut()
                && copies.staged < staging.buffer.size()
            {
                let len = region.len().min(staging.buffer.size() - copies.staged);
                parts.push((*index, copies.staged as usize..(copies.staged + len) as usize));
                copies.push(region.buffer, region.bytes.start, len.next_multiple_of(4));
                region.bytes.start += len;
                left.pop_front_if(|(_, region)| region.len() == 0);
            }
            staging.exchange(&copies).await?;
            let mapped = staging.buffer.get_mapped_range(..).map_err(|_| Error::DeviceLost)?;
            for (index, part) in parts {
                sink(index, &mapped[part])?;
            }
            drop(mapped);
            staging.unmap()?;
        }
        Ok(())
    }
}
