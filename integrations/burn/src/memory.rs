//! From Burn's tensors down to ranges of wgpu buffers.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::cubecl::server::ServerError;
use burn_cubecl::cubecl::wgpu::{AutoCompiler, WgpuServer};
use burn_cubecl::tensor::CubeTensor;
use wgpu_optim::{Dtype, Error, Result, View};

use crate::resolve::Flat;

/// Views of tensors that Burn will neither move nor free while this lives.
#[derive(Default)]
pub(crate) struct Pinned {
    pub views: Vec<View>,
    guards: Vec<Box<dyn Send>>,
}

impl Pinned {
    /// Also submits Burn's queued work, so that a step submitted next runs after it.
    pub fn new<'a>(tensors: impl Iterator<Item = &'a Flat>) -> Result<Self> {
        let tensors: Vec<_> = tensors.map(|flat| &flat.tensor).collect();
        let Some(first) = tensors.first() else { return Ok(Self::default()) };
        // One trip to the thread that owns the memory, instead of one for each tensor.
        let pin_all = || {
            let mut pinned = Self::default();
            tensors.iter().try_for_each(|tensor| pinned.add(tensor))?;
            first.client.flush().map(|()| pinned).map_err(failed)
        };
        first.client.exclusive(pin_all).map_err(failed)?
    }

    fn add(&mut self, tensor: &CubeTensor) -> Result<()> {
        let dtype = match tensor.dtype {
            DType::F32 | DType::Flex32 => Dtype::F32,
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::Bf16,
            DType::I32 | DType::U32 => Dtype::U32,
            other => return Err(Error::Invalid(format!("a step cannot take {other:?} tensors"))),
        };
        let guard = tensor
            .client
            .get_resource::<WgpuServer<AutoCompiler>>(tensor.handle.clone())
            .map_err(failed)?;
        let (memory, len) = (guard.resource(), tensor.shape().num_elements());
        self.views.push(View::new(&memory.buffer, dtype, memory.offset, len as u64));
        self.guards.push(Box::new(guard));
        Ok(())
    }
}

fn failed(error: ServerError) -> Error {
    Error::Device { doing: "reaching Burn's memory", message: error.to_string() }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Tensor};
    use wgpu_optim::{Blocking, Gpu};

    use super::*;
    use crate::resolve::resolve;

    #[test]
    fn pinned_views_are_unpadded_and_outlive_their_tensors_and_a_clean_up() {
        let (device, setup) = Device::wgpu_options().init_with_setup().unwrap();
        let filled = |value: usize| {
            let full = Tensor::<1>::full([5], value as f32, &device);
            let lazy = full.try_into_primitive::<burn::backend::Wgpu>().unwrap();
            resolve(vec![lazy], vec![]).unwrap().0.remove(0)
        };
        let tensors: Vec<_> = (0..40).map(filled).collect();
        let pinned = Pinned::new(tensors.iter().step_by(3)).unwrap();
        drop(tensors);
        device.memory_cleanup();
        let _successors: Vec<_> = (100..200).map(filled).collect();
        device.sync().unwrap();

        let values =
            Gpu::new(&setup.device, &setup.queue).read_all(&pinned.views).block_on().unwrap();
        assert!(values.into_iter().eq((0..40).step_by(3).map(|value| vec![value as f32; 5])));
        let alignment = u64::from(setup.device.limits().min_storage_buffer_offset_alignment);
        assert!(alignment > 32 || pinned.views.iter().any(|view| view.offset % 256 != 0));
    }
}
