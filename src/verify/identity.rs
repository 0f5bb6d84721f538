//! An adapter, as reports name it.

use std::fmt;

use serde::Serialize;

use crate::gpu::handle::Gpu;

/// Which adapter and driver a result is from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Identity {
    /// Its name. Browsers may withhold it.
    pub adapter: String,
    /// `vulkan`, `metal`, `dx12`, `gl` or `webgpu`.
    pub backend: &'static str,
    /// The driver's name and version.
    pub driver: String,
    /// The PCI vendor and device, as `vvvv:dddd`.
    pub id: String,
    /// Whether it runs on the CPU.
    pub software: bool,
}

impl Identity {
    /// That of a device's adapter.
    pub fn of(gpu: &Gpu) -> Self {
        gpu.device.adapter_info().into()
    }
}

impl From<wgpu::AdapterInfo> for Identity {
    fn from(info: wgpu::AdapterInfo) -> Self {
        Self {
            adapter: if info.name.is_empty() { "an unnamed adapter".into() } else { info.name },
            backend: info.backend.to_str(),
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            id: format!("{:04x}:{:04x}", info.vendor, info.device),
            software: info.device_type == wgpu::DeviceType::Cpu,
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.adapter, self.backend)?;
        if self.software {
            f.write_str(": a software adapter, so its times are not GPU speeds")?;
        }
        Ok(())
    }
}
