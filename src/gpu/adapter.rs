//! Finding an adapter and opening a device on it.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use wgpu::{Adapter, Backend, DeviceType, Features, PowerPreference};

use super::handle::Gpu;
use super::platform;
use crate::spec::error::{Error, Result};
use crate::spec::tuning::Tuning;

/// wgpu turns on Vulkan's dynamic indexing of storage buffer arrays only if texture arrays are asked for too.
const ARRAYS: Features = Features::BUFFER_BINDING_ARRAY
    .union(Features::TEXTURE_BINDING_ARRAY)
    .union(Features::STORAGE_RESOURCE_BINDING_ARRAY)
    .union(Features::PARTIALLY_BOUND_BINDING_ARRAY)
    .union(Features::SAMPLED_TEXTURE_AND_STORAGE_BUFFER_ARRAY_NON_UNIFORM_INDEXING);

impl Tuning {
    /// Optional wgpu features that make a step faster. Request those that your adapter has.
    pub const FEATURES: Features = ARRAYS.union(Features::SHADER_INT64);

    /// The default for a device.
    pub fn for_device(device: &wgpu::Device) -> Self {
        match device.adapter_info().device_type {
            DeviceType::Cpu => Self::SOFTWARE,
            _ => Self::HARDWARE,
        }
        .supported_by(device)
    }

    /// Without what the device lacks. Binding arrays have been verified on Vulkan alone.
    #[must_use]
    pub fn supported_by(mut self, device: &wgpu::Device) -> Self {
        let (features, backend) = (device.features(), device.adapter_info().backend);
        self.long_words &= features.contains(Features::SHADER_INT64);
        let arrays =
            features.contains(ARRAYS) && matches!(backend, Backend::Vulkan | Backend::Noop);
        let most =
            if arrays { device.limits().max_binding_array_elements_per_shader_stage } else { 0 };
        self.max_array_slots = self.max_array_slots.min(most);
        self
    }
}

/// The adapters that can run compute shaders, best first: hardware before software.
///
/// `WGPU_BACKEND` limits the backends, and `WGPU_POWER_PREF=low` prefers integrated GPUs.
pub async fn adapters() -> Vec<Adapter> {
    let mut adapters = platform::adapters().await;
    adapters.retain(|adapter| {
        adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
    });
    let low_power = PowerPreference::from_env() == Some(PowerPreference::LowPower);
    adapters.sort_by_key(|adapter| {
        let info = adapter.get_info();
        let rank = match info.device_type {
            DeviceType::IntegratedGpu if low_power => 0,
            DeviceType::DiscreteGpu => 1,
            DeviceType::IntegratedGpu => 2,
            DeviceType::VirtualGpu | DeviceType::Other => 3,
            DeviceType::Cpu => 4,
        };
        (rank, info.backend == Backend::Gl)
    });
    adapters
}

impl Gpu {
    /// Opens the [default adapter](Self::find_adapter) with its highest limits.
    pub async fn open() -> Result<Self> {
        let adapter = Self::find_adapter(None).await?;
        Self::open_adapter(&adapter, adapter.limits()).await
    }

    /// Picks one of [`adapters`] by its index there or by part of its name.
    /// With no choice, it takes `WGPU_ADAPTER_NAME`, or else the best.
    pub async fn find_adapter(choice: Option<&str>) -> Result<Adapter> {
        let all = adapters().await;
        if all.is_empty() {
            return Err(Error::NoAdapter(format!("wgpu found none; {}", platform::ADVICE)));
        }
        let from_env = std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default();
        let wanted = choice.unwrap_or(&from_env).to_lowercase();
        let names: Vec<_> = all.iter().map(|adapter| adapter.get_info().name).collect();
        // A small number is an index; "4090" is part of a name.
        let index = match choice.map(str::parse::<usize>) {
            Some(Ok(index)) if index < all.len().max(10) => Some(index),
            _ => names.iter().position(|name| name.to_lowercase().contains(&wanted)),
        };
        index.and_then(|index| all.into_iter().nth(index)).ok_or_else(|| {
            Error::NoAdapter(format!("none matches `{wanted}`; there are {names:?}"))
        })
    }

    /// Opens a device with these limits, and with what it has of timestamps and [`Tuning::FEATURES`].
    pub async fn open_adapter(adapter: &Adapter, limits: wgpu::Limits) -> Result<Self> {
        let useful = Features::TIMESTAMP_QUERY
            | Features::TIMESTAMP_QUERY_INSIDE_ENCODERS
            | Tuning::FEATURES;
        let useful = if forbids_arrays(&adapter.get_info()) { useful - ARRAYS } else { useful };
        let request = async |required_features| {
            let (label, required_limits) = (Some("wgpu-optim"), limits.clone());
            let descriptor = wgpu::DeviceDescriptor {
                label,
                required_features,
                required_limits,
                ..Default::default()
            };
            adapter.request_device(&descriptor).await
        };
        let (device, queue) =
            with_or_without_arrays(adapter.features() & useful, request).await.map_err(
                |error| Error::Device { doing: "opening the device", message: error.to_string() },
            )?;
        Ok(Self { device, queue })
    }
}

/// Arrays turn on update-after-bind, which AMD's own Vulkan drivers forbid beside the robust
/// access that wgpu asks for. A driver need not report that, so those are not even asked.
fn forbids_arrays(info: &wgpu::AdapterInfo) -> bool {
    info.backend == Backend::Vulkan && info.driver.starts_with("AMD")
}

/// Other drivers may list binding arrays and then refuse them. For some refusals, wgpu panics.
async fn with_or_without_arrays<T, E>(
    features: Features,
    request: impl AsyncFn(Features) -> Result<T, E>,
) -> Result<T, E> {
    let plain = features - ARRAYS;
    if features.contains(ARRAYS) {
        let mut attempt = pin!(request(features));
        let opened = poll_fn(|context| {
            let polled = catch_unwind(AssertUnwindSafe(|| attempt.as_mut().poll(context)));
            polled.map_or(Poll::Ready(None), |polled| polled.map(Result::ok))
        });
        if let Some(opened) = opened.await {
            return Ok(opened);
        }
    }
    request(plain).await
}

#[cfg(test)]
mod tests {
    use pollster::FutureExt;

    use super::*;

    #[test]
    fn a_device_that_refuses_arrays_opens_without_them() {
        let open = |offered, refused: Features| {
            let request =
                async |asked: Features| if asked.intersects(refused) { Err(()) } else { Ok(asked) };
            with_or_without_arrays(offered, request).block_on()
        };
        let (all, int64) = (Tuning::FEATURES, Features::SHADER_INT64);
        assert_eq!(open(all, Features::empty()), Ok(all));
        assert_eq!(open(all, Features::BUFFER_BINDING_ARRAY), Ok(int64));
        assert_eq!(open(all - Features::TEXTURE_BINDING_ARRAY, Features::empty()), Ok(int64));
        assert_eq!(open(all, int64), Err(()));

        let panicking = async |asked: Features| {
            assert!(!asked.intersects(ARRAYS));
            Ok::<_, ()>(asked)
        };
        assert_eq!(with_or_without_arrays(all, panicking).block_on(), Ok(int64));
    }
}
