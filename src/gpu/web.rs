//! What differs in a browser: errors arrive after the call that caused them has returned.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};

use wgpu::{Adapter, Device, ErrorFilter, PowerPreference};

use super::handle::Gpu;
use crate::spec::error::Result;

/// wgpu panics on catching a browser's internal error. Using what failed is a validation error.
pub const CAUGHT: [ErrorFilter; 2] = [ErrorFilter::Validation, ErrorFilter::OutOfMemory];
pub const ADVICE: &str = "this browser has no WebGPU, or it is turned off";

type Outcome = Pin<Box<dyn Future<Output = Result<()>>>>;

thread_local! {
    /// Those of each device's calls whose errors have not been collected yet, oldest first.
    static PENDING: RefCell<HashMap<Device, VecDeque<Outcome>>> = RefCell::default();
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

/// Keeps the outcome for [`late_error`].
pub fn settle(device: &Device, outcome: impl Future<Output = Result<()>> + 'static) -> Result<()> {
    PENDING
        .with_borrow_mut(|all| all.entry(device.clone()).or_default().push_back(Box::pin(outcome)));
    Ok(())
}

/// The first error of the device's earlier calls. Those after it follow from it, and are dropped.
pub async fn late_error(device: &Device) -> Result<()> {
    // Taken out, so that no other task can replace this one's waker. What is left goes back.
    let mut taken = Taken { device, outcomes: take(device) };
    poll_fn(|context| {
        while let Some(oldest) = taken.outcomes.front_mut() {
            if let Err(error) = ready!(oldest.as_mut().poll(context)) {
                taken.outcomes.clear();
                return Poll::Ready(Err(error));
            }
            taken.outcomes.pop_front();
        }
        Poll::Ready(Ok(()))
    })
    .await
}

fn take(device: &Device) -> VecDeque<Outcome> {
    PENDING.with_borrow_mut(|all| all.remove(device)).unwrap_or_default()
}

struct Taken<'a> {
    device: &'a Device,
    outcomes: VecDeque<Outcome>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.outcomes.append(&mut take(self.device));
        if !self.outcomes.is_empty() {
            let outcomes = std::mem::take(&mut self.outcomes);
            PENDING.with_borrow_mut(|all| all.insert(self.device.clone(), outcomes));
        }
    }
}

/// A failed allocation is a late error like any other.
pub fn confirm_allocation(_: &Gpu, _: &wgpu::Buffer) -> Result<()> {
    Ok(())
}

/// A browser refuses another device's objects itself, with a late error.
pub fn owns_buffer(_: &Device, _: &wgpu::Buffer) -> bool {
    true
}

pub fn owns_queue(_: &Gpu) -> bool {
    true
}

pub fn has_builtin_f16(_: &Device) -> bool {
    true
}

/// The browser polls its devices itself.
pub fn poll(_: &Device) -> Result<()> {
    Ok(())
}

pub async fn drive(_: &Device, _: Option<wgpu::SubmissionIndex>) -> Result<()> {
    Ok(())
}
