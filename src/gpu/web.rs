//! What differs in a browser: errors arrive after the call that caused them has returned.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};

use wgpu::{Adapter, Device, ErrorFilter, PowerPreference};

use crate::{Gpu, Result};

/// wgpu panics on catching a browser's internal error. Using what failed is a validation error.
pub const CAUGHT: [ErrorFilter; 2] = [ErrorFilter::Validation, ErrorFilter::OutOfMemory];
pub const ADVICE: &str = "this browser has no WebGPU, or it is turned off";

type Verdict = Pin<Box<dyn Future<Output = Result<()>>>>;

thread_local! {
    /// Those of each device's calls that have not been heard yet, oldest first.
    static PENDING: RefCell<HashMap<Device, VecDeque<Verdict>>> = RefCell::default();
}

/// Asked for anew each time, because a browser's adapter opens one device.
pub async fn adapters() -> Vec<Adapter> {
    if !wgpu::util::is_browser_webgpu_supported().await {
        return Vec::new();
    }
    let options = wgpu::RequestAdapterOptions {
        power_preference: PowerPreference::HighPerformance,
        ..Default::default()
    };
    wgpu::Instance::default().request_adapter(&options).await.into_iter().collect()
}

/// Keeps the verdict for [`late_error`].
pub fn judge(device: &Device, verdict: impl Future<Output = Result<()>> + 'static) -> Result<()> {
    PENDING
        .with_borrow_mut(|all| all.entry(device.clone()).or_default().push_back(Box::pin(verdict)));
    Ok(())
}

/// The first error of the device's earlier calls. Those after it follow from it, and are dropped.
pub async fn late_error(device: &Device) -> Result<()> {
    // Taken out, so that no other task can replace this one's waker. What is left goes back.
    let mut taken = Taken { device, verdicts: take(device) };
    poll_fn(|context| {
        while let Some(oldest) = taken.verdicts.front_mut() {
            if let Err(error) = ready!(oldest.as_mut().poll(context)) {
                taken.verdicts.clear();
                return Poll::Ready(Err(error));
            }
            taken.verdicts.pop_front();
        }
        Poll::Ready(Ok(()))
    })
    .await
}

fn take(device: &Device) -> VecDeque<Verdict> {
    PENDING.with_borrow_mut(|all| all.remove(device)).unwrap_or_default()
}

struct Taken<'a> {
    device: &'a Device,
    verdicts: VecDeque<Verdict>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.verdicts.append(&mut take(self.device));
        if !self.verdicts.is_empty() {
            let verdicts = std::mem::take(&mut self.verdicts);
            PENDING.with_borrow_mut(|all| all.insert(self.device.clone(), verdicts));
        }
    }
}

/// A failed allocation is a late error like any other.
pub fn confirm_allocation(_: &Gpu, _: &wgpu::Buffer) -> Result<()> {
    Ok(())
}

/// The browser polls its devices itself.
pub async fn drive(_: &Device, _: wgpu::SubmissionIndex) -> Result<()> {
    Ok(())
}
