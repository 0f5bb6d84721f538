//! From Burn's lazy tensors to those with memory.
//!
//! Asking for each would be a round trip to the fusion thread, and an operation for each
//! would be planned on its own. So one operation in Burn's queue takes a whole list.

use std::fmt;
use std::sync::mpsc::channel;

use burn::backend::fusion::stream::{Operation, StreamId};
use burn::backend::fusion::{Client, FusionBackend, FusionTensor};
use burn::backend::ir::{
    BackendIr, CustomOpIr, HandleContainer, OperationIr, TensorIr, TensorStatus,
};
use burn::backend::{ExecutionError, Wgpu};
use burn::tensor::Tensor;
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::{CubeBackend, tensor::CubeTensor};
use wgpu_optim::{Error, Result};

const NAME: &str = "wgpu-optim";

type Runtime = <CubeBackend as FusionBackend>::FusionRuntime;

/// A tensor of any rank below Burn's autodiff layer. Its values may not have been computed yet.
pub(crate) type Lazy = FusionTensor<Runtime>;

/// A tensor's values in row-major order, with every operation that makes them queued.
pub(crate) struct Flat {
    pub tensor: CubeTensor,
    pub copied: bool,
}

impl Flat {
    fn contiguous(tensor: CubeTensor) -> Self {
        Self { copied: !tensor.is_contiguous(), tensor: into_contiguous(tensor) }
    }

    /// In memory that no clone or view shares.
    fn exclusive(tensor: CubeTensor) -> Self {
        match Self::contiguous(tensor) {
            Self { tensor, copied: false } if !tensor.can_mut() => {
                Self { tensor: tensor.copy(), copied: true }
            }
            flat => flat,
        }
    }
}

type Handles = HandleContainer<<CubeBackend as BackendIr>::Handle>;

/// What is below a tensor, unless it is on another backend.
pub(crate) fn lazy<const D: usize>(tensor: Tensor<D>) -> Option<Lazy> {
    tensor.without_autodiff().try_into_primitive::<Wgpu>().ok()
}

/// New tensors with the same memory. Unlike the old, they have no clones.
pub(crate) fn successors(tensors: Vec<Lazy>) -> Vec<Lazy> {
    let Some(client) = tensors.first().map(|tensor| tensor.client.clone()) else { return vec![] };
    let inputs: Vec<_> = tensors.into_iter().map(Lazy::into_ir).collect();
    let output = |input: &TensorIr| {
        TensorIr::uninit(client.create_empty_handle(), input.shape.clone(), input.dtype)
    };
    let outputs: Vec<_> = inputs.iter().map(output).collect();
    let ir = CustomOpIr::new(NAME, &inputs, &outputs);
    enqueue(&client, ir, move |handles| {
        for (input, output) in inputs.iter().zip(&outputs) {
            let tensor = handles.get_float_tensor::<CubeBackend>(input);
            handles.register_float_tensor::<CubeBackend>(&output.id, tensor);
        }
    })
}

/// The memory of the tensors that our kernels read, and of those that they write.
/// One to write that shares its memory is first moved to a copy.
///
/// Each to write must be the module's own, with no other clone.
pub(crate) fn resolve(reads: Vec<Lazy>, writes: Vec<Lazy>) -> Result<(Vec<Flat>, Vec<Flat>)> {
    if let ([], [first, ..]) = (&reads[..], &writes[..]) {
        first.client.sync(|| ());
    }
    // In this order, as the first empties Burn's queue for the second.
    Ok((to_read(reads)?, to_write(writes)?))
}

/// This runs all that Burn has queued.
fn to_read(tensors: Vec<Lazy>) -> Result<Vec<Flat>> {
    let Some(client) = tensors.first().map(|tensor| tensor.client.clone()) else {
        return Ok(vec![]);
    };
    let inputs: Vec<_> = tensors.into_iter().map(Lazy::into_ir).collect();
    run(&client, CustomOpIr::new(NAME, &inputs, &[]), move |handles| {
        let flat = |input| Flat::contiguous(handles.get_float_tensor::<CubeBackend>(input));
        Some(inputs.iter().map(flat).collect())
    })
}

/// Burn's queue must be empty: it is not told of the write, so it would not put earlier reads first.
fn to_write(tensors: Vec<Lazy>) -> Result<Vec<Flat>> {
    let Some(client) = tensors.first().map(|tensor| tensor.client.clone()) else {
        return Ok(vec![]);
    };
    let owned = |tensor: Lazy| TensorIr { status: TensorStatus::ReadWrite, ..tensor.into_ir() };
    let tensors: Vec<_> = tensors.into_iter().map(owned).collect();
    run(&client, CustomOpIr::new(NAME, &[], &[]), move |handles| {
        let flat = |tensor: &TensorIr| {
            handles.has_handle(&tensor.id).then(|| {
                let flat = Flat::exclusive(handles.get_float_tensor::<CubeBackend>(tensor));
                handles.register_float_tensor::<CubeBackend>(&tensor.id, flat.tensor.clone());
                flat
            })
        };
        tensors.iter().map(flat).collect()
    })
}

/// Waits for Burn's queue, but not for the GPU.
fn run(
    client: &Client<Runtime>,
    ir: CustomOpIr,
    work: impl Fn(&mut Handles) -> Option<Vec<Flat>> + Send + Sync + 'static,
) -> Result<Vec<Flat>> {
    let (sender, resolved) = channel();
    enqueue(client, ir, move |handles| _ = sender.send(work(handles)));
    client.sync(|| ());
    // Burn skips an operation whose input it failed to compute.
    resolved.try_recv().ok().flatten().ok_or_else(|| Error::Device {
        doing: "reaching Burn's memory",
        message: "an operation that makes a weight, a gradient or an index failed".into(),
    })
}

fn enqueue(
    client: &Client<Runtime>,
    ir: CustomOpIr,
    work: impl Fn(&mut Handles) + Send + Sync + 'static,
) -> Vec<Lazy> {
    client.register(StreamId::current(), OperationIr::Custom(ir), Custom(work))
}

struct Custom<F>(F);

impl<F> fmt::Debug for Custom<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(NAME)
    }
}

impl<F: Fn(&mut Handles) + Send + Sync> Operation<Runtime> for Custom<F> {
    fn execute(&self, handles: &mut Handles) -> Result<(), ExecutionError> {
        self.0(handles);
        Ok(())
    }
}
