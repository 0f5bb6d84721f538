//! From Burn's lazy tensors to those with memory.
//!
//! Asking for each would be a round trip to the fusion thread, and an operation for each
//! would be planned on its own. So one operation in Burn's queue takes a whole list.

use std::sync::mpsc::{Receiver, Sender, channel};

use burn::backend::ExecutionError;
use burn::backend::fusion::stream::{Operation, StreamId};
use burn::backend::fusion::{Client, FusionBackend, FusionTensor};
use burn::backend::ir::{BackendIr, CustomOpIr, HandleContainer, OperationIr, TensorIr};
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::{CubeBackend, tensor::CubeTensor};
use wgpu_optim::{Error, Result};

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

/// Tensors of one device that are on their way through Burn's queue. `None` if there are none.
pub(crate) struct Resolving(Option<(Client<Runtime>, Receiver<Vec<Flat>>)>);

impl Resolving {
    /// For tensors that the step only reads.
    ///
    /// They get an operation apart from the weights', because an input that Burn
    /// failed to compute spoils all of an operation's outputs.
    pub fn to_read(tensors: Vec<Lazy>) -> Self {
        Self::start(tensors, &[]).0
    }

    /// The tensors that come back will have what the step writes, and no clone of `tensors` will.
    pub fn to_write(tensors: Vec<Lazy>) -> (Self, Vec<Lazy>) {
        let successor = |tensor: &Lazy| {
            TensorIr::uninit(
                tensor.client.create_empty_handle(),
                tensor.shape.clone(),
                tensor.dtype,
            )
        };
        let outputs: Vec<_> = tensors.iter().map(successor).collect();
        Self::start(tensors, &outputs)
    }

    fn start(tensors: Vec<Lazy>, outputs: &[TensorIr]) -> (Self, Vec<Lazy>) {
        let Some(client) = tensors.first().map(|tensor| tensor.client.clone()) else {
            return (Self(None), Vec::new());
        };
        let inputs: Vec<_> = tensors.into_iter().map(Lazy::into_ir).collect();
        let (ir, (sender, resolved)) = (CustomOpIr::new("wgpu-optim", &inputs, outputs), channel());
        let operation = Resolve { ir: ir.clone(), sender };
        let outputs = client.register(StreamId::current(), OperationIr::Custom(ir), operation);
        (Self(Some((client, resolved))), outputs)
    }

    /// The tensors, in the order given. This waits for Burn's queue, but not for the GPU.
    pub fn wait(self) -> Result<Vec<Flat>> {
        let Some((client, resolved)) = self.0 else { return Ok(Vec::new()) };
        let resolved = resolved.try_recv().or_else(|_| {
            client.sync(|| ());
            resolved.try_recv()
        });
        let message = "an operation that makes a weight or a gradient failed".into();
        resolved.map_err(|_| Error::Device { doing: "reaching Burn's memory", message })
    }
}

/// It has an output for each input, or none.
#[derive(Debug)]
struct Resolve {
    ir: CustomOpIr,
    sender: Sender<Vec<Flat>>,
}

impl Operation<Runtime> for Resolve {
    fn execute(
        &self,
        handles: &mut HandleContainer<<CubeBackend as BackendIr>::Handle>,
    ) -> Result<(), ExecutionError> {
        let resolved = self.ir.inputs.iter().enumerate().map(|(index, input)| {
            let tensor = handles.get_float_tensor::<CubeBackend>(input);
            let Some(output) = self.ir.outputs.get(index) else { return Flat::contiguous(tensor) };
            let flat = Flat::exclusive(tensor);
            handles.register_float_tensor::<CubeBackend>(&output.id, flat.tensor.clone());
            flat
        });
        // No one listens if the step has been refused.
        _ = self.sender.send(resolved.collect());
        Ok(())
    }
}
