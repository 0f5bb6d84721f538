//! The WGSL of the streaming kernels that a hardware GPU gets.

use anyhow::{Result, ensure};
use wgpu_optim::Dtype::{self, Bf16, F16, F32};
use wgpu_optim::{AnyRule, Config, Gpu, Param, Rule, StateFormat, Tuning, wgpu};

const ENTRY_POINTS: [&str; 3] = ["measure", "reduce_tensors", "update_weights"];
/// A multiple of every vector width, so that no kernel for a tensor's tail is made.
const SIDE: u64 = 256;
const LEN: u64 = SIDE * SIDE;

pub struct Kernel {
    pub name: String,
    pub entry_point: &'static str,
    pub wgsl: String,
    pub is_f32_update: bool,
    pub is_q8_update: bool,
}

#[derive(Clone, Copy)]
struct Formats {
    weights: Dtype,
    grads: Dtype,
    state: StateFormat,
    copy: Option<Dtype>,
}

impl Formats {
    fn all() -> Vec<Self> {
        let mut all = Vec::new();
        // Only f32 master weights have a 16-bit copy.
        for (weights, copy) in [(F32, None), (Bf16, None), (F32, Some(F16)), (F32, Some(Bf16))] {
            for state in [StateFormat::F32, StateFormat::Q8] {
                all.extend([F32, F16, Bf16].map(|grads| Self { weights, grads, state, copy }));
            }
        }
        all
    }

    fn name(self) -> String {
        let Self { weights, grads, state, copy } = self;
        let copy = copy.map(|copy| format!(" copy={copy}")).unwrap_or_default();
        format!("weights={weights} grads={grads} state={state:?}{copy}").to_lowercase()
    }

    /// The kernels of a checked step that clips by the global norm.
    fn sources(self, gpu: &Gpu, rule: AnyRule) -> Result<Vec<String>> {
        let config = Config::new(rule).state(self.state).clip_norm(1.0).tuning(Tuning::HARDWARE);
        let optimizer = config.tensor("w", [SIDE, SIDE]).build(&gpu.device, &gpu.queue)?;
        let mut param = Param::new("w", gpu.alloc(self.weights, LEN)?, gpu.alloc(self.grads, LEN)?);
        if let Some(copy) = self.copy {
            param = param.copy(gpu.alloc(copy, LEN)?);
        }
        optimizer.bind([param])?;
        Ok(optimizer.shader_sources())
    }
}

/// Those whose names contain every word of `filter`. A kernel that several formats of a rule
/// share is listed under the first of them.
pub fn all(rules: &[AnyRule], filter: &[String]) -> Result<Vec<Kernel>> {
    let (device, queue) = wgpu::Device::noop(&Default::default());
    let gpu = Gpu::new(&device, &queue);
    let mut kernels = Vec::<Kernel>::new();
    for &rule in rules {
        let first = kernels.len();
        for formats in Formats::all() {
            let name = |entry_point: &str| {
                let pass = entry_point.split('_').next().unwrap_or(entry_point);
                format!("{}/{pass} {}", rule.name(), formats.name())
            };
            let wanted = ENTRY_POINTS
                .into_iter()
                .filter(|entry_point| filter.iter().all(|word| name(entry_point).contains(word)));
            let wanted: Vec<_> = wanted.collect();
            if wanted.is_empty() {
                continue;
            }
            let sources = formats.sources(&gpu, rule)?;
            for entry_point in wanted {
                let found = sources.iter().filter(|wgsl| has_entry_point(wgsl, entry_point));
                let found: Vec<_> = found.collect();
                ensure!(
                    !found.is_empty() || entry_point == "reduce_tensors",
                    "there is no kernel for {}",
                    name(entry_point)
                );
                for wgsl in found {
                    let mut listed = kernels[first..].iter();
                    if listed.any(|old| old.entry_point == entry_point && old.wgsl == *wgsl) {
                        continue;
                    }
                    let Formats { weights, grads, state, copy } = formats;
                    let is_f32_update = (entry_point, weights, grads, state, copy)
                        == ("update_weights", F32, F32, StateFormat::F32, None);
                    let is_q8_update = (entry_point, state) == ("update_weights", StateFormat::Q8);
                    let (name, wgsl) = (name(entry_point), wgsl.clone());
                    kernels.push(Kernel { name, entry_point, wgsl, is_f32_update, is_q8_update });
                }
            }
        }
        kernels[first..].sort_by_key(|kernel| kernel.entry_point);
    }
    Ok(kernels)
}

fn has_entry_point(wgsl: &str, name: &str) -> bool {
    wgsl.split("@compute").skip(1).any(|rest| {
        rest.split_once("fn ").is_some_and(|(_, rest)| rest.starts_with(&format!("{name}(")))
    })
}
