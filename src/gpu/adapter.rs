//! Finding an adapter and opening a device on it.

use wgpu::{Adapter, Backend, DeviceType, Features, PowerPreference};

use super::platform;
use crate::{Error, Gpu, Result, Tuning};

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
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("wgpu-optim"),
            required_features: adapter.features() & useful,
            required_limits: limits,
            ..Default::default()
        };
        let (device, queue) = adapter.request_device(&descriptor).await.map_err(|error| {
            Error::Device { doing: "opening the device", message: error.to_string() }
        })?;
        Ok(Self { device, queue })
    }
}
