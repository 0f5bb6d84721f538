//! A step's gradients, and the rows that it takes of each parameter.

use std::collections::HashMap;

use burn::module::ParamId;
use burn::optim::GradientsParams;
use burn::tensor::{Bool, DType, Int, IntDType, Shape, Tensor};
use wgpu_optim::{Error, Param, Result, View};

use crate::census::Listings;
use crate::indices::{lazy_words, to_i32};
use crate::resolve::{Lazy, lazy};
use crate::walk::{Inputs, ONE_DEVICE};

/// The rows of a parameter that [`step_rows`](crate::FusedOptimizer::step_rows) takes. Its rows
/// are its first dimension. The others keep their weights and state, and are not decayed.
///
/// ```no_run
/// # use burn::{nn::Embedding, optim::GradientsParams, tensor::{Bool, Tensor}};
/// # use wgpu_optim_burn::{FusedOptimizer, SelectedRows};
/// # fn step(
/// #     optimizer: &mut FusedOptimizer<wgpu_optim::Adam>,
/// #     table: Embedding,
/// #     grads: GradientsParams,
/// #     seen: Tensor<1, Bool>,
/// # ) {
/// let rows = [(table.weight.id, SelectedRows::mask(seen))];
/// let table = optimizer.step_rows(1e-3, table, grads, rows);
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct SelectedRows(Selection);

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a step has only a few")]
enum Selection {
    Mask(Tensor<1, Int>),
    List { indices: Tensor<1, Int>, count: Tensor<1, Int>, is_compact: bool },
}

impl SelectedRows {
    /// The rows whose entry is true.
    pub fn mask(mask: Tensor<1, Bool>) -> Self {
        Self::int_mask(mask.cast(IntDType::I32))
    }

    /// The rows whose entry is not zero.
    pub fn int_mask(mask: Tensor<1, Int>) -> Self {
        Self(Selection::Mask(mask))
    }

    /// The rows that `indices` names, in any order. With a `count`, which has one element, only
    /// that many of the indices are used. The gradient has the parameter's shape.
    ///
    /// An index that is repeated or out of range makes a checked step skip, and the report says so.
    pub fn list(indices: Tensor<1, Int>, count: Option<Tensor<1, Int>>) -> Self {
        Self::from_indices(indices, count, false)
    }

    /// Like [`list`](Self::list), but the gradient has one row for each of `indices`.
    pub fn compact_list(indices: Tensor<1, Int>, count: Option<Tensor<1, Int>>) -> Self {
        Self::from_indices(indices, count, true)
    }

    fn from_indices(
        indices: Tensor<1, Int>,
        count: Option<Tensor<1, Int>>,
        is_compact: bool,
    ) -> Self {
        let all = || Tensor::full([1], indices.dims()[0] as i64, (&indices.device(), DType::I32));
        Self(Selection::List { count: count.unwrap_or_else(all), indices, is_compact })
    }
}

/// Chooses the parameters that have gradients. Their inputs are the
/// gradient, and then nothing, a mask, or a list's indices and count.
pub(crate) struct Gradients {
    grads: GradientsParams,
    selections: HashMap<ParamId, Selection>,
}

impl Gradients {
    pub fn new(
        grads: GradientsParams,
        rows: impl IntoIterator<Item = (ParamId, SelectedRows)>,
        listings: &Listings,
    ) -> Result<Self> {
        let mut selections = HashMap::new();
        for (id, SelectedRows(selection)) in rows {
            let name = &listings.get(&id).ok_or_else(|| unknown_parameter(id))?.name;
            if selections.insert(id, selection).is_some() {
                let problem = "its rows are selected twice".into();
                return Err(Error::Tensor { name: name.clone(), problem });
            }
        }
        Ok(Self { grads, selections })
    }

    /// From the views of a parameter's weights and of its inputs.
    pub fn param(name: String, weights: &View, inputs: &[View]) -> Param {
        let param = Param::new(name, weights.clone(), inputs[0].clone());
        match &inputs[1..] {
            [mask] => param.mask(mask.clone()),
            [indices, count] => param.list(indices.clone(), count.clone()),
            _ => param,
        }
    }
}

impl Inputs for Gradients {
    fn take<const D: usize>(
        &mut self,
        id: ParamId,
        weights: &Tensor<D>,
    ) -> Option<Result<Vec<Lazy>, String>> {
        let grad = self.grads.remove::<D>(id)?;
        Some(inputs(weights.shape(), grad, self.selections.remove(&id)))
    }
}

fn inputs<const D: usize>(
    mut shape: Shape,
    mut grad: Tensor<D>,
    selection: Option<Selection>,
) -> Result<Vec<Lazy>, String> {
    if let Some(Selection::List { indices, is_compact: true, .. }) = &selection {
        shape[0] = indices.dims()[0];
    }
    if grad.shape() != shape {
        let (given, wanted) = (grad.dims(), shape.dims::<D>());
        return Err(format!("its gradient has the shape {given:?}, but must have {wanted:?}"));
    }
    let words = match selection {
        None => vec![],
        Some(Selection::Mask(mask)) => vec![mask],
        Some(Selection::List { indices, count, is_compact }) => {
            let indices = to_i32(indices).without_autodiff();
            if !is_compact {
                grad = listed_rows(grad.without_autodiff(), indices.clone())?;
            }
            vec![indices, count]
        }
    };
    let inputs = [lazy(grad)].into_iter().chain(words.into_iter().map(lazy_words));
    inputs.collect::<Option<_>>().ok_or_else(|| ONE_DEVICE.into())
}

fn listed_rows<const D: usize>(
    grad: Tensor<D>,
    indices: Tensor<1, Int>,
) -> Result<Tensor<D>, String> {
    let (device, mut dims) = (grad.device(), grad.dims());
    if indices.device() != device {
        return Err(ONE_DEVICE.into());
    }
    let rows = std::mem::replace(&mut dims[0], indices.dims()[0]);
    Ok(match rows.min(dims[0]) {
        0 => Tensor::zeros(dims, (&device, grad.dtype())),
        // Burn does not check indices. The step does, and gets them as they were.
        _ => grad.select(0, indices.clamp(0, rows as i64 - 1)),
    })
}

pub(crate) fn unknown_parameter(id: ParamId) -> Error {
    Error::Invalid(format!("the module has no float parameter with the id {id}"))
}
