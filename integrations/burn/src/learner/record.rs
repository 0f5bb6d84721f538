//! Our state in the record of Burn's optimizer, which is all that `Learner` saves and loads.
//!
//! Burn's optimizer is given one more parameter, which is in no model. Where Burn asks for
//! that parameter's state it gets our checkpoint, and where it hands it back we restore it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use burn::module::{Param, ParamGroup, ParamId};
use burn::optim::{
    DynOptimizer, DynState, GradientsParams, ModuleOptimizer, StateSink, StateSource,
};
use burn::tensor::kind::BridgeTensor;
use burn::tensor::{DType, Device, Tensor, TensorData};
use serde::Serialize;
use wgpu_optim::{Blocking, Checkpoint, Error, Result, Rule};

use super::lock;
use crate::FusedOptimizer;

/// The extra parameter's id and the name of its state. Saved files depend on both.
const ID: u64 = u64::from_be_bytes(*b"wgpu-opt");
const FIELD: &str = "wgpu_optim";

/// Burn refuses to read a tensor above 10 GiB, so a checkpoint is stored in parts.
const PART_BYTES: usize = 1 << 24;

/// The fused optimizer of one `Learner`.
#[derive(Debug)]
pub(super) struct Recorded<R> {
    optimizer: Mutex<FusedOptimizer<R>>,
    /// Counts steps and loads. The one optimizer of Burn's that is up to date with ours
    /// holds the same number as the extra parameter's state.
    version: AtomicU64,
}

impl<R> Recorded<R> {
    pub fn new(optimizer: FusedOptimizer<R>) -> Self {
        Self { optimizer: Mutex::new(optimizer), version: AtomicU64::new(0) }
    }

    pub fn optimizer(&self) -> MutexGuard<'_, FusedOptimizer<R>> {
        lock(&self.optimizer)
    }

    /// Counts a step, if `burn` is up to date. Otherwise the step would go on from the wrong state.
    pub fn advance(&self, burn: &mut ModuleOptimizer) -> Result<()> {
        let before = self.version.load(Ordering::SeqCst);
        step_extra_parameter(burn);
        if self.version.load(Ordering::SeqCst) == before {
            let problem = "this `Learner` does not hold the fused optimizer's state. Either its \
                checkpoint was not written with `FusedLearner`, or a clone of it has been trained. \
                Make a new one with `FusedLearner`, and load only the model's record";
            return Err(Error::Invalid(problem.into()));
        }
        Ok(())
    }

    fn is_current(&self, version: u64) -> bool {
        version == self.version.load(Ordering::SeqCst)
    }

    fn next_version(&self) -> DynState {
        DynState::create(self.version.fetch_add(1, Ordering::SeqCst) + 1, 1)
    }
}

impl<R: Rule + Serialize + 'static> Recorded<R> {
    /// From now on, `burn`'s record holds our state too.
    pub fn attach(this: &Arc<Self>, burn: ModuleOptimizer) -> ModuleOptimizer {
        let extra = ParamGroup::from_ids(vec![ID.into()]);
        let mut burn = burn.with_group(extra, Hook(this.clone()), None);
        // Burn records only parameters that have been stepped.
        step_extra_parameter(&mut burn);
        burn
    }

    fn restore(&self, bytes: Vec<u8>) -> Result<()> {
        let mut optimizer = self.optimizer();
        let (config, gpu) = (optimizer.inner().config().clone(), optimizer.inner().backend());
        *optimizer = Checkpoint::from_bytes(bytes)?.restore_on(config, gpu).block_on()?.into();
        Ok(())
    }
}

/// It is on the host, so this costs the GPU nothing.
fn step_extra_parameter(burn: &mut ModuleOptimizer) {
    let (id, zero) = (ParamId::from(ID), Tensor::<1>::zeros([1], &Device::flex()));
    let mut grads = GradientsParams::new();
    grads.register(id, zero.clone());
    burn.step(0.0, Param::initialized(id, zero.autodiff()), grads);
}

/// The extra parameter's optimizer. Its methods cannot return errors, so they panic,
/// as `Learner` does when it cannot load a checkpoint.
struct Hook<R>(Arc<Recorded<R>>);

impl<R: Rule + Serialize + 'static> DynOptimizer for Hook<R> {
    fn step_dyn(
        &self,
        _rank: usize,
        _lr: f64,
        tensor: BridgeTensor,
        _grad: BridgeTensor,
        state: Option<DynState>,
    ) -> (BridgeTensor, Option<DynState>) {
        let held = state.as_ref().map_or(0, |state| *state.downcast_ref::<u64>());
        (tensor, if self.0.is_current(held) { Some(self.0.next_version()) } else { state })
    }

    fn to_device_dyn(&self, state: DynState, _device: &Device) -> DynState {
        state
    }

    fn state_flatten(&self, prefix: &str, state: &DynState, out: &mut StateSink) {
        assert!(
            self.0.is_current(*state.downcast_ref()),
            "cannot save this `Learner`: a clone of it has since trained the optimizer that they share"
        );
        let bytes = self.0.optimizer().inner().to_bytes().block_on();
        let bytes =
            bytes.unwrap_or_else(|error| panic!("cannot save the fused optimizer: {error}"));
        write_parts(&bytes, prefix, out);
    }

    fn state_unflatten(
        &self,
        _rank: usize,
        prefix: &str,
        source: &mut StateSource,
        _device: &Device,
    ) -> Option<DynState> {
        let restored = self.0.restore(read_parts(prefix, source));
        restored.unwrap_or_else(|error| panic!("cannot resume the fused optimizer: {error}"));
        Some(self.0.next_version())
    }
}

fn write_parts(bytes: &[u8], prefix: &str, out: &mut StateSink) {
    for (index, part) in bytes.chunks(PART_BYTES).enumerate() {
        let data = TensorData::from_bytes_vec(part.to_vec(), [part.len()], DType::U8);
        out.push_tensor(prefix, &format!("{FIELD}.{index}"), data);
    }
}

fn read_parts(prefix: &str, source: &mut StateSource) -> Vec<u8> {
    let mut bytes = Vec::new();
    for part in (0..).map_while(|index| source.take_tensor(prefix, &format!("{FIELD}.{index}"))) {
        bytes.extend_from_slice(part.as_bytes());
    }
    bytes
}

#[cfg(test)]
mod tests {
    use burn::optim::SgdConfig;
    use wgpu_optim::{Adam, Config, Gpu};

    use super::*;

    #[test]
    #[should_panic(expected = "a clone of it has since trained")]
    fn a_stale_clone_is_not_saved_with_the_newer_state() {
        let gpu = Gpu::open().block_on().unwrap();
        let optimizer = Config::new(Adam::default()).build(&gpu.device, &gpu.queue).unwrap();
        let recorded = Arc::new(Recorded::new(optimizer.into()));
        let stale = Recorded::attach(&recorded, SgdConfig::new().init());
        recorded.advance(&mut stale.clone()).unwrap();
        stale.to_record();
    }

    #[test]
    fn a_checkpoint_of_several_parts_comes_back_whole() {
        let bytes: Vec<_> = (0..2 * PART_BYTES + 5).map(|index| (index % 251) as u8).collect();
        let (mut sink, mut source) = (StateSink::default(), StateSource::default());
        write_parts(&bytes, "7", &mut sink);
        assert_eq!(sink.tensors.len(), 3);
        sink.tensors.into_iter().for_each(|(name, data)| source.insert_tensor(name, data));
        assert!(read_parts("7", &mut source) == bytes);
    }
}
