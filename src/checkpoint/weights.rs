//! Moving a checkpoint's weights into the caller's views.

use super::arrays::{Array, file_dtype};
use super::open::{Checkpoint, SavedTensor};
use super::source::Reader;
use crate::gpu::backend::Backend;
use crate::gpu::buffer::Usage;
use crate::gpu::transfer::{check_writable, write_views};
use crate::gpu::view::{Param, View};
use crate::optimizer::bind::check_view;
use crate::program::plan::cut::pieces;
use crate::program::span::Role;
use crate::spec::dtype::Dtype;
use crate::spec::error::{Error, Result};
use crate::spec::shape::Shape;

/// Elements that are in host memory at a time.
const BATCH: u64 = 1 << 20;

impl Checkpoint {
    /// Fills the weights, averages and 16-bit copies of `params` from a checkpoint that was saved
    /// [with weights](crate::Snapshot::weights). An average that was not saved starts from the weights.
    ///
    /// It checks the views and every checksum first, so a damaged file changes nothing.
    pub async fn restore_weights<D: Backend>(
        &mut self,
        backend: &D,
        params: &[Param<D::Buffer>],
    ) -> Result<()> {
        let lens: Vec<_> = params.iter().map(|param| Shape::from(param.weights().len)).collect();
        let matches = self.match_tensors(params.iter().map(Param::name).zip(&lens))?;
        let mut fills = Vec::new();
        for (param, saved) in params.iter().zip(matches) {
            let Some(saved) = saved.map(|index| &self.tensors[index]) else { continue };
            if saved.listing.average_started && param.view(Role::Average).is_none() {
                let problem = "has a saved moving average: give its `Param` an `average` view, \
                               or call `restart_averages` first";
                return Err(Error::tensor(param.name(), problem));
            }
            for (role, view) in param
                .roles()
                .filter(|(role, _)| matches!(role, Role::Weights | Role::Copy | Role::Average))
            {
                let unwritable = |problem| format!("its {} view {problem}", role.name());
                check_view(role, view, saved.listing.len, Usage::CopyDst)
                    .and_then(|()| check_writable(view).map_err(unwritable))
                    .map_err(|problem| Error::tensor(param.name(), problem))?;
                fills.push((view, saved.source, self.find_view(saved, role)?));
            }
        }
        backend.check_ownership(fills.iter().map(|(view, ..)| &view.buffer))?;
        self.sources.iter_mut().try_for_each(|source| source.check_all())?;

        let (mut batch, mut held) = (Vec::new(), 0);
        for (view, source, (mut reader, dtype)) in fills {
            for elements in pieces(0..view.len, BATCH) {
                let (mut values, len) = (Vec::new(), elements.end - elements.start);
                dtype.decode(
                    &self.sources[source].read(&mut reader, len * dtype.size())?,
                    &mut values,
                );
                batch.push((view.slice(elements)?, values));
                held += len;
                if held >= BATCH {
                    write_batch(backend, std::mem::take(&mut batch)).await?;
                    held = 0;
                }
            }
        }
        write_batch(backend, batch).await
    }

    /// The array that fills a view in this role, and its type.
    fn find_view(
        &self,
        SavedTensor { name, source, listing }: &SavedTensor,
        role: Role,
    ) -> Result<(Reader, Dtype)> {
        let source = &self.sources[*source];
        let roles = if role == Role::Average {
            &[Role::Average, Role::Weights][..]
        } else {
            &[Role::Weights]
        };
        for &role in roles {
            for &dtype in role.dtypes() {
                let array = Array::view(&listing.name, role, dtype, &listing.shape());
                if source.dtype_of(&array.key) == Some(file_dtype(dtype)) {
                    return Ok((source.find(&array)?, dtype));
                }
            }
        }
        Err(source.error(format!("it has no weights for `{name}`: it was saved without `weights`")))
    }
}

async fn write_batch<D: Backend>(
    backend: &D,
    batch: Vec<(View<D::Buffer>, Vec<f32>)>,
) -> Result<()> {
    let writes: Vec<_> = batch.iter().map(|(view, values)| (view, &values[..])).collect();
    write_views(backend, &writes).await
}
