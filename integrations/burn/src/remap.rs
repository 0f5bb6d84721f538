//! Changing a parameter's rows together with their optimizer state.

use burn::module::{Module, ModuleMapper, Param, ParamId};
use burn::optim::GradientsParams;
use burn::tensor::{DType, Int, Shape, Tensor};
use wgpu_optim::backend::Backend;
use wgpu_optim::{Error, Optimizer, Result, Rule};

use crate::census::{census, our_shape};
use crate::indices::lazy_words;
use crate::leaf::Leaf;
use crate::memory::Pinned;
use crate::resolve::{lazy, resolve};
use crate::rows::unknown_parameter;
use crate::{FusedOptimizer, Refused};

const ONE_DEVICE: &str = "it and its sources or new rows must be on one wgpu device";

impl<R: Rule> FusedOptimizer<R> {
    /// Prunes, clones, reorders or resets the rows of a parameter and of its state, with no readback.
    /// The parameter keeps its id and its step count. `sources` has an entry for each new row:
    ///
    /// | Entry | Weights | State |
    /// |---|---|---|
    /// | `row` | the old row's | the old row's |
    /// | `-1 - row` | the old row's | fresh |
    /// | no old row | zero | fresh |
    ///
    /// ```no_run
    /// # use burn::{nn::Embedding, tensor::{Int, Tensor}};
    /// # fn prune(
    /// #     optimizer: &mut wgpu_optim_burn::FusedOptimizer<wgpu_optim::Adam>,
    /// #     table: Embedding,
    /// # ) -> Result<Embedding, Box<dyn std::error::Error>> {
    /// // Keep rows 0 and 2, and clone row 2 with fresh state.
    /// let sources = Tensor::<1, Int>::from_ints([0, 2, -1 - 2], &table.weight.device());
    /// let id = table.weight.id;
    /// let table = optimizer.remap(table, id, sources)?;
    /// # Ok(table) }
    /// ```
    pub fn remap<M: Module>(
        &mut self,
        module: M,
        id: ParamId,
        sources: Tensor<1, Int>,
    ) -> Result<M, Box<Refused<M>>> {
        self.change_rows(module, id, Change::Remap(sources))
    }

    /// Adds rows with fresh state to the end of a parameter.
    pub fn append<M: Module, const D: usize>(
        &mut self,
        module: M,
        id: ParamId,
        rows: Tensor<D>,
    ) -> Result<M, Box<Refused<M>>> {
        let shape = rows.shape();
        let values = rows.without_autodiff().reshape([shape.num_elements()]);
        self.change_rows(module, id, Change::Append { values, shape })
    }

    fn change_rows<M: Module>(
        &mut self,
        module: M,
        id: ParamId,
        change: Change,
    ) -> Result<M, Box<Refused<M>>> {
        let Some(listing) = census(&module).remove(&id) else {
            return Refused::unless(Err(unknown_parameter(id)), module);
        };
        if listing.has_frozen_clone() || !listing.shapes_agree {
            let problem = "it shares its id with a frozen clone or a parameter of another shape, \
                           whose rows would no longer match: give that one an id of its own";
            let error = Error::Tensor { name: listing.name, problem: problem.into() };
            return Refused::unless(Err(error), module);
        }
        let mut walk = Replace {
            optimizer: self.inner_mut(),
            id,
            name: listing.name,
            change: Some(change),
            made: GradientsParams::new(),
            outcome: Ok(()),
        };
        let module = module.map(&mut walk);
        Refused::unless(walk.outcome, module)
    }
}

enum Change {
    Remap(Tensor<1, Int>),
    /// The values are flat, because a walk meets parameters of every rank.
    Append {
        values: Tensor<1>,
        shape: Shape,
    },
}

impl Change {
    /// The source of each new row, and the new weights before the old rows are gathered into them.
    fn prepare<const D: usize>(
        self,
        old: &Tensor<D>,
    ) -> Result<(Tensor<1, Int>, Tensor<D>), String> {
        let (device, dims) = (old.device(), old.dims());
        let with_rows = |rows| std::array::from_fn(|dim| if dim == 0 { rows } else { dims[dim] });
        let zeros =
            |rows| Tensor::<D>::zeros::<[usize; D]>(with_rows(rows), (&device, old.dtype()));
        match self {
            Self::Remap(sources) => {
                let new = zeros(sources.dims()[0]);
                Ok((sources, new))
            }
            Self::Append { shape, .. } if shape[..] != with_rows(shape[0]) => Err(format!(
                "it has the shape {dims:?}, so rows of the shape {:?} cannot be appended",
                &shape[..]
            )),
            Self::Append { values, .. } if values.device() != device => Err(ONE_DEVICE.into()),
            Self::Append { values, shape } => {
                let added = values.cast(old.dtype()).reshape::<D, _>(shape.clone());
                let rows = (dims[0] + shape[0]) as i64;
                let sources = Tensor::arange(0..rows, (&device, DType::I32));
                Ok((sources, Tensor::cat(vec![zeros(dims[0]), added], 0)))
            }
        }
    }
}

/// Makes the change at the parameter's first place, and puts the result in every place.
struct Replace<'a, R> {
    optimizer: &'a mut Optimizer<R>,
    id: ParamId,
    name: String,
    change: Option<Change>,
    /// Burn's container of gradients holds tensors of any rank.
    made: GradientsParams,
    outcome: Result<()>,
}

impl<R: Rule> Replace<'_, R> {
    fn refusal(&self, problem: impl Into<String>) -> Error {
        Error::Tensor { name: self.name.clone(), problem: problem.into() }
    }

    /// The optimizer may see a parameter as a matrix, but must count the same rows.
    fn check_rows(&self, shape: &wgpu_optim::Shape) -> Result<()> {
        match self.optimizer.config().shapes().find(|(name, _)| *name == self.name) {
            Some((_, known))
                if (known.rows(), known.columns()) == (shape.rows(), shape.columns()) =>
            {
                Ok(())
            }
            Some((_, known)) => Err(self.refusal(format!(
                "it has the shape {shape:?} in the module, but {known:?} in the optimizer"
            ))),
            None => Err(self.refusal("is not registered")),
        }
    }

    fn apply<const D: usize>(&mut self, change: Change, old: Tensor<D>) -> Result<Tensor<D>> {
        let shape = our_shape(&old.shape());
        self.check_rows(&shape)?;
        let (leaf, old) = (Leaf::of(&old), old.without_autodiff());
        let (sources, new) = change.prepare(&old).map_err(|problem| self.refusal(problem))?;
        let (sources, old, new) = match (lazy_words(sources), lazy(old), lazy(new)) {
            (Some(sources), Some(old), Some(new))
                if sources.client.device() == old.client.device() =>
            {
                (sources, old, new)
            }
            _ => return Err(self.refusal(ONE_DEVICE)),
        };
        let (reads, writes) = resolve(vec![sources, old], vec![new.clone()])?;
        let pinned = Pinned::new(reads.iter().chain(&writes))?;
        let [sources, from, to] = &pinned.views[..] else { unreachable!("three were pinned") };
        let (gpu, mut outcome) = (self.optimizer.backend().clone(), Ok(()));
        gpu.submit("remapping rows", |encoder| {
            // The remap changes the optimizer, so it comes after all else that can fail.
            outcome = (self.optimizer.record_gather(encoder, sources, shape.columns(), from, to))
                .and_then(|()| self.optimizer.record_remap(encoder, &self.name, sources));
        })?;
        outcome.map(|()| leaf.around(self.id, new))
    }
}

impl<R: Rule> ModuleMapper for Replace<'_, R> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        if param.id != self.id {
            return param;
        }
        if let Some(change) = self.change.take() {
            let new = self.apply(change, param.base());
            self.outcome = new.map(|new| self.made.register(self.id, new));
        }
        match self.made.get::<D>(self.id) {
            Some(new) => param.map(|_| new),
            None => param,
        }
    }
}
