//! Refuses work that would exhaust the host.

use anyhow::Result;
use indicatif::HumanBytes;
use wgpu_optim::Gpu;
use wgpu_optim::wgpu::DeviceType;

/// More than any one GPU has.
const LARGEST_DEVICE: u64 = 1 << 40;

#[derive(Debug, thiserror::Error)]
#[error("this size needs about {} of memory, and at most {} can be used", HumanBytes(*needed), HumanBytes(*available))]
pub struct TooLarge {
    needed: u64,
    available: u64,
}

/// A discrete GPU fails an allocation that does not fit. An adapter that shares
/// the host's memory grants it, and the process is killed when the pages are touched.
pub fn require(gpu: &Gpu, needed: f64) -> Result<()> {
    let available = match gpu.device.adapter_info().device_type {
        DeviceType::DiscreteGpu => LARGEST_DEVICE,
        _ => {
            let mut system = sysinfo::System::new()?;
            system.refresh_memory();
            let container =
                system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
            system.available_memory().min(container.unwrap_or(u64::MAX)) / 10 * 9
        }
    };
    if needed > available as f64 {
        Err(TooLarge { needed: needed as u64, available }.into())
    } else {
        Ok(())
    }
}
