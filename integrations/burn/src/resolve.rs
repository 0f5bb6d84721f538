//! From Burn's lazy tensors to those with memory.
//!
//! Asking for each would be a round trip to the fusion thread. Instead an operation
//! for each parameter joins Burn's queue, and one wait runs them all.

use std::sync::mpsc::{Receiver, Sender, channel};

use burn::backend::fusion::stream::{Operation, StreamId};
use burn::backend::fusion::{Client, FusionBackend, FusionTensor};
use burn::backend::ir::{
    BackendIr, CustomOpIr, HandleContainer, OperationIr, OperationOutput, TensorIr,
};
use burn::backend::{ExecutionError, Wgpu};
use burn::tensor::Tensor;
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::{CubeBackend, tensor::CubeTensor};
use wgpu_optim::{Error, Result};

type Runtime = <CubeBackend as FusionBackend>::FusionRuntime;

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

pub(crate) struct Resolved {
    pub weights: Flat,
    pub grad: Flat,
}

pub(crate) struct Resolving {
    client: Client<Runtime>,
    resolved: Receiver<Resolved>,
}

impl Resolving {
    /// The tensor that comes back will have what the step writes, and no clone of `weights` will.
    pub fn start<const D: usize>(
        weights: Tensor<D>,
        grad: FusionTensor<Runtime>,
    ) -> (Self, Tensor<D>) {
        let weights = weights.try_into_primitive::<Wgpu>().expect("it is where its gradient is");
        let (client, (sender, resolved)) = (weights.client.clone(), channel());
        let [weights, grad] = [weights, grad].map(FusionTensor::into_ir);
        let stepped =
            TensorIr::uninit(client.create_empty_handle(), weights.shape.clone(), weights.dtype);
        let ir = CustomOpIr::new("wgpu-optim", &[weights, grad], &[stepped]);
        let operation = Resolve { ir: ir.clone(), sender };
        let stepped =
            client.register(StreamId::current(), OperationIr::Custom(ir), operation).output();
        (Self { client, resolved }, Tensor::from_primitive::<Wgpu>(stepped))
    }

    pub fn wait(&self) -> Result<Resolved> {
        let resolved = self.resolved.try_recv().or_else(|_| {
            self.client.sync(|| ());
            self.resolved.try_recv()
        });
        let message = "an operation that makes a weight or a gradient failed".into();
        resolved.map_err(|_| Error::Device { doing: "reaching Burn's memory", message })
    }
}

#[derive(Debug)]
struct Resolve {
    ir: CustomOpIr,
    sender: Sender<Resolved>,
}

impl Operation<Runtime> for Resolve {
    fn execute(
        &self,
        handles: &mut HandleContainer<<CubeBackend as BackendIr>::Handle>,
    ) -> Result<(), ExecutionError> {
        let (inputs, [stepped]) = self.ir.as_fixed();
        let [weights, grad] =
            inputs.each_ref().map(|input| handles.get_float_tensor::<CubeBackend>(input));
        let (weights, grad) = (Flat::exclusive(weights), Flat::contiguous(grad));
        handles.register_float_tensor::<CubeBackend>(&stepped.id, weights.tensor.clone());
        // No one listens if the step has been refused.
        _ = self.sender.send(Resolved { weights, grad });
        Ok(())
    }
}
