//! Reading and writing an optimizer's state from the host.

use std::mem::offset_of;
use std::ops::Range;

use super::facade::Optimizer;
use super::state::range_of;
use crate::gpu::backend::{Backend, Upload};
use crate::gpu::buffer::Region;
use crate::gpu::transfer::read_bytes;
use crate::program::records::Counter;
use crate::program::state::q8::BLOCK;
use crate::spec::error::{Error, Result};
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::{Moment, Scope};

/// One tensor's optimizer state, as f32 whatever its format on the GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TensorState {
    /// How many steps have been applied to it.
    pub step: u32,
    /// The values of each of its rule's [moments](crate::Signature::moments), in that order.
    pub moments: Vec<Vec<f32>>,
}

/// Refuses a value that no run gives, and that would spoil the next step. `first` is the index of the first.
pub fn check_values(
    tensor: &str,
    moment: &Moment,
    first: u64,
    values: impl Iterator<Item = f32> + Clone,
) -> Result<()> {
    // With no early exit, the usual case is vectorized.
    if values.clone().fold(true, |all, value| all & moment.can_be(value)) {
        return Ok(());
    }
    let (index, value) =
        (first..).zip(values).find(|(_, value)| !moment.can_be(*value)).expect("one failed");
    Err(Error::tensor(
        tensor,
        format!("its `{}`[{index}] is {value}, which that moment cannot be", moment.name),
    ))
}

impl<R: Rule, D: Backend> Optimizer<R, D> {
    /// Reads a tensor's state, after all work submitted so far.
    pub async fn read_state(&self, name: &str) -> Result<TensorState> {
        let tensor = self.names.index(name)?;
        let counter = self.read_counters(&[tensor]).await?[0];
        let whole = [(tensor, 0..self.config.tensors[tensor].len())];
        let mut elements = self.read_elements(&whole).await?.remove(0);
        let [mut rows, mut columns] = self.read_lines(&[tensor]).await?.remove(0);
        let values = |(scope, index): (Scope, usize)| match scope {
            Scope::Element => std::mem::take(&mut elements[index]),
            Scope::Row => std::mem::take(&mut rows),
            Scope::Column => std::mem::take(&mut columns),
            Scope::Tensor => vec![counter.state[index]],
        };
        let moments = self.rule_of(tensor).signature.places().map(values).collect();
        Ok(TensorState { step: counter.step, moments })
    }

    /// Replaces a tensor's state. In `q8` the values are rounded to nearest. Values that no run
    /// gives, such as NaN or a negative square, are refused.
    pub async fn write_state(&mut self, name: &str, state: &TensorState) -> Result<()> {
        let tensor = self.names.index(name)?;
        // A remap that is still to run would overwrite it.
        self.read_counters(&[tensor]).await?;
        let (shape, rule) = (&self.config.tensors[tensor].shape, self.rule_of(tensor));
        let moments = &rule.signature.moments;
        let lens: Vec<_> =
            moments.iter().map(|moment| rule.signature.len(moment.scope, shape)).collect();
        let given: Vec<_> = state.moments.iter().map(|values| values.len() as u64).collect();
        if given != lens {
            return Err(Error::tensor(
                name,
                format!("its moments must have the lengths {lens:?}, but have {given:?}"),
            ));
        }
        let (mut elements, mut scalars, mut lines) = (Vec::new(), Vec::new(), Vec::new());
        for (moment, values) in moments.iter().zip(&state.moments) {
            check_values(name, moment, 0, values.iter().copied())?;
            match moment.scope {
                Scope::Element => elements.push(values.clone()),
                Scope::Tensor => scalars.push(values[0]),
                scope => {
                    lines.extend(self.line_region(tensor, scope).map(|region| (region, values)))
                }
            }
        }
        let mut upload = self.backend.upload(4 * lens.iter().sum::<u64>() + 1024)?;
        self.write_elements(
            &mut upload,
            tensor,
            0..shape.elements(),
            &rule.codec.encode(&elements),
        )
        .await?;
        for (Region { buffer, bytes }, values) in lines {
            upload.write(buffer, bytes.start, bytemuck::cast_slice(values)).await?;
        }
        self.write_counter(
            &mut upload,
            tensor,
            offset_of!(Counter, step),
            &state.step.to_le_bytes(),
        )
        .await?;
        self.write_counter(
            &mut upload,
            tensor,
            offset_of!(Counter, state),
            bytemuck::cast_slice(&scalars),
        )
        .await?;
        upload.flush().await
    }

    /// Where one plane keeps some of a tensor's elements, from the start of a block.
    pub(crate) fn plane_regions(
        &self,
        tensor: usize,
        plane: usize,
        elements: Range<u64>,
    ) -> Vec<Region<'_, D::Buffer>> {
        let ranges = self.state.tensors[tensor]
            .placement
            .ranges(&self.rule_of(tensor).codec.planes[plane], elements);
        ranges.map(|range| self.state.region(range)).collect()
    }

    /// Where a tensor keeps its state for each row or column, if it has any.
    pub(crate) fn line_region(&self, tensor: usize, scope: Scope) -> Option<Region<'_, D::Buffer>> {
        let (signature, shape) =
            (&self.rule_of(tensor).signature, &self.config.tensors[tensor].shape);
        let span = self.state.tensors[tensor].placement.line_span(signature, shape, scope)?;
        Some(self.state.region(range_of(span)))
    }

    /// It fails if a tensor's remap has not run, since its state is then not where it should be.
    pub(crate) async fn read_counters(&self, tensors: &[usize]) -> Result<Vec<Counter>> {
        let entries = || tensors.iter().map(|&tensor| &self.state.tensors[tensor]);
        let regions: Vec<_> =
            entries().map(|entry| self.state.region(entry.placement.counter_range())).collect();
        let counters: Vec<Counter> =
            bytemuck::pod_collect_to_vec(&read_bytes(&self.backend, &regions).await?);
        match entries().zip(&counters).find(|(entry, counter)| entry.remaps != counter.remaps) {
            Some((entry, _)) => Err(Error::tensor(
                &entry.tag.name,
                "the encoder with its `record_remap` has not been submitted",
            )),
            None => Ok(counters),
        }
    }

    /// Writes from byte `offset` of a tensor's counter.
    pub(crate) async fn write_counter(
        &self,
        upload: &mut impl Upload<D::Buffer>,
        tensor: usize,
        offset: usize,
        contents: &[u8],
    ) -> Result<()> {
        let Region { buffer, bytes } =
            self.state.region(self.state.tensors[tensor].placement.counter_range());
        upload.write(buffer, bytes.start + offset as u64, contents).await
    }

    /// Each tensor's state for its rows, and for its columns.
    pub(crate) async fn read_lines(&self, tensors: &[usize]) -> Result<Vec<[Vec<f32>; 2]>> {
        let (mut owners, mut regions) = (Vec::new(), Vec::new());
        for (index, &tensor) in tensors.iter().enumerate() {
            for (side, scope) in [Scope::Row, Scope::Column].into_iter().enumerate() {
                regions.extend(self.line_region(tensor, scope));
                owners.resize(regions.len(), (index, side));
            }
        }
        let mut lines = vec![[Vec::new(), Vec::new()]; tensors.len()];
        let keep = |index: usize, bytes: &[u8]| {
            lines[owners[index].0][owners[index].1]
                .extend(bytemuck::pod_collect_to_vec::<_, f32>(bytes));
            Ok(())
        };
        self.backend.download(&regions, keep).await?;
        Ok(lines)
    }

    /// The element moments of each part: a tensor, and elements of it from the start of a block.
    pub(crate) async fn read_elements(
        &self,
        parts: &[(usize, Range<u64>)],
    ) -> Result<Vec<Vec<Vec<f32>>>> {
        let codecs: Vec<_> = parts.iter().map(|(tensor, _)| &self.rule_of(*tensor).codec).collect();
        let (mut owners, mut regions) = (Vec::new(), Vec::new());
        // Plane by plane, so that neighbouring tensors make one copy.
        for plane in 0..codecs.iter().map(|codec| codec.planes.len()).max().unwrap_or(0) {
            for (part, (tensor, elements)) in
                parts.iter().enumerate().filter(|(part, _)| plane < codecs[*part].planes.len())
            {
                regions.extend(self.plane_regions(*tensor, plane, elements.clone()));
                owners.resize(regions.len(), (part, plane));
            }
        }
        let mut planes: Vec<_> =
            codecs.iter().map(|codec| vec![Vec::new(); codec.planes.len()]).collect();
        let keep = |index: usize, bytes: &[u8]| {
            planes[owners[index].0][owners[index].1].extend_from_slice(bytes);
            Ok(())
        };
        self.backend.download(&regions, keep).await?;
        let decoded = planes.into_iter().zip(codecs).zip(parts);
        Ok(decoded
            .map(|((planes, codec), (_, range))| {
                codec.decode(&planes, (range.end - range.start) as usize)
            })
            .collect())
    }

    /// Writes the planes of some of a tensor's elements, from a multiple of 32.
    ///
    /// It fills the padding after them, because wgpu keeps a list of the gaps that have never
    /// been written, and takes time in proportion to it for each copy.
    pub(crate) async fn write_elements(
        &self,
        upload: &mut impl Upload<D::Buffer>,
        tensor: usize,
        elements: Range<u64>,
        planes: &[Vec<u8>],
    ) -> Result<()> {
        let padded =
            elements.start..elements.end.next_multiple_of(self.rule_of(tensor).codec.granule());
        for (plane, bytes) in planes.iter().enumerate() {
            let mut rest = &bytes[..];
            for region in self.plane_regions(tensor, plane, padded.clone()) {
                let size = region.size() as usize;
                let (words, tail) =
                    rest[..rest.len().min(size)].split_at(rest.len().min(size) / 4 * 4);
                let mut padding = [0; 8 * BLOCK + 4];
                padding[..tail.len()].copy_from_slice(tail);
                upload.write(region.buffer, region.bytes.start, words).await?;
                upload
                    .write(
                        region.buffer,
                        region.bytes.start + words.len() as u64,
                        &padding[..size - words.len()],
                    )
                    .await?;
                rest = &rest[words.len() + tail.len()..];
            }
        }
        Ok(())
    }
}
