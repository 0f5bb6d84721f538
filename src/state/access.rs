//! Reading and writing an optimizer's state from the host.

use std::ops::Range;

use super::{BLOCK, State};
use crate::gpu::Uploader;
use crate::{Error, Gpu, Optimizer, Result, Rule};

/// One tensor's optimizer state, as f32 whatever its format on the GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TensorState {
    /// How many steps have been applied to it.
    pub step: u32,
    /// The values of each of [`Rule::moments`], in that order.
    pub moments: Vec<Vec<f32>>,
}

impl<R: Rule> Optimizer<R> {
    /// Reads a tensor's state, after all work submitted so far.
    pub async fn read_state(&self, name: &str) -> Result<TensorState> {
        let tensor = self.names.index(name)?;
        let whole = [(tensor, 0..self.config.tensors[tensor].len)];
        let step = self.tally.read_progress(&self.gpu, [tensor].into_iter()).await?[0].step;
        Ok(TensorState { step, moments: self.state.read(&self.gpu, &whole).await?.remove(0) })
    }

    /// Replaces a tensor's state. In `q8` the values are rounded to nearest.
    pub async fn write_state(&mut self, name: &str, state: &TensorState) -> Result<()> {
        let tensor = self.names.index(name)?;
        let (count, len) = (self.state.codec.codes.len(), self.config.tensors[tensor].len);
        if state.moments.len() != count || state.moments.iter().any(|m| m.len() as u64 != len) {
            return Err(Error::tensor(
                name,
                format!("its state is {count} moments of {len} elements"),
            ));
        }
        let mut uploader =
            Uploader::new(&self.gpu, 4 + 4 * len.next_multiple_of(BLOCK as u64) * count as u64)?;
        self.state
            .write(&mut uploader, tensor, 0..len, &self.state.codec.encode(&state.moments))
            .await?;
        self.tally.write_step(&mut uploader, tensor, state.step).await?;
        uploader.flush().await
    }
}

impl State {
    /// The moments of each part: a tensor, and elements of it from the start of a block.
    pub async fn read(
        &self,
        gpu: &Gpu,
        parts: &[(usize, Range<u64>)],
    ) -> Result<Vec<Vec<Vec<f32>>>> {
        let (mut owners, mut regions) = (Vec::new(), Vec::new());
        for plane in 0..self.widths.len() {
            for (part, (tensor, elements)) in parts.iter().enumerate() {
                regions.extend(self.regions(*tensor, plane, elements.clone()));
                owners.resize(regions.len(), (part, plane));
            }
        }
        let mut planes = vec![vec![Vec::new(); self.widths.len()]; parts.len()];
        gpu.download(&regions, |index, bytes| {
            let (part, plane) = owners[index];
            planes[part][plane].extend_from_slice(bytes);
            Ok(())
        })
        .await?;
        let lens = parts.iter().map(|(_, elements)| (elements.end - elements.start) as usize);
        Ok(planes
            .into_iter()
            .zip(lens)
            .map(|(planes, len)| self.codec.decode(&planes, len))
            .collect())
    }

    /// Writes the planes of some of a tensor's elements, from the start of a block.
    ///
    /// It fills the last block, because wgpu keeps a list of the gaps that have never
    /// been written, and takes time in proportion to it for each copy.
    pub async fn write(
        &self,
        uploader: &mut Uploader<'_>,
        tensor: usize,
        elements: Range<u64>,
        planes: &[Vec<u8>],
    ) -> Result<()> {
        let blocks = elements.start..elements.end.next_multiple_of(BLOCK as u64);
        for (plane, bytes) in planes.iter().enumerate() {
            let mut rest = &bytes[..];
            for region in self.regions(tensor, plane, blocks.clone()) {
                let part;
                (part, rest) = rest.split_at(rest.len().min(region.len() as usize));
                let padding = &[0; 4 * BLOCK][..region.len() as usize - part.len()];
                uploader.write(region.buffer, region.bytes.start, part).await?;
                uploader
                    .write(region.buffer, region.bytes.start + part.len() as u64, padding)
                    .await?;
            }
        }
        Ok(())
    }
}
