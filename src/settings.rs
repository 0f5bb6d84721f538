//! A step's hyper-parameters on the GPU, as `shaders/shared/settings.wgsl` reads them.
//!
//! Each set of values gets a small buffer of its own that is never written
//! again, so steps that share an encoder each see theirs.

use crate::domain::Domain;
use crate::kernels::{Kernels, bind_group};
use crate::options::Options;
use crate::{Clip, Config, Constant, Gpu, Group, Result, Rule};

#[derive(Debug)]
pub(crate) struct Settings<R> {
    groups: Vec<Group<R>>,
    options: Options,
    pub bind_group: wgpu::BindGroup,
}

impl<R: Rule> Settings<R> {
    pub fn new(gpu: &Gpu, kernels: &Kernels, config: &Config<R>) -> Result<Self> {
        config.validate_settings(&kernels.blueprint.form)?;
        let mut words = head(&config.options).to_vec();
        words.extend(config.groups.iter().flat_map(group));
        let buffer = gpu.buffer_with(
            "hyper-parameters",
            wgpu::BufferUsages::empty(),
            bytemuck::cast_slice(&words),
        )?;
        let bind_group = gpu.guarded("binding the hyper-parameters", || {
            bind_group(&gpu.device, &kernels.settings_layout, [buffer.as_entire_buffer_binding()])
        })?;
        Ok(Self { groups: config.groups.clone(), options: config.options, bind_group })
    }

    pub fn matches(&self, config: &Config<R>) -> bool {
        self.groups == config.groups && self.options == config.options
    }
}

fn bits(value: f64) -> u32 {
    (value as f32).to_bits()
}

fn head(options: &Options) -> [u32; 8] {
    let dynamic = options.loss_scale.dynamic().unwrap_or_default();
    [
        bits(options.clip.map_or(0.0, Clip::threshold)),
        bits(options.grad_divisor),
        bits(1.0 - options.average_decay.unwrap_or(0.0)),
        0,
        bits(dynamic.growth_factor),
        bits(dynamic.backoff_factor),
        bits(dynamic.min_scale),
        dynamic.growth_interval,
    ]
}

fn group<R: Rule>(group: &Group<R>) -> impl Iterator<Item = u32> {
    let (l2, decoupled) = group.weight_decay.coefficients();
    let sign = u32::from(group.maximize) << 31;
    let fixed = [bits(group.lr), bits(l2), bits(decoupled), sign, group.frozen.into(), 0, 0, 0];
    fixed.into_iter().chain(group.rule.constants().into_iter().flat_map(constant))
}

/// Derived in f64: `1 − 0.999f32` is wrong in its fifth digit.
fn constant(Constant { value, domain, .. }: Constant) -> [u32; 4] {
    match domain {
        Domain::Decay => [value, 1.0 - value, value.ln().max(-100.0), 0.0].map(bits),
        _ => [bits(value), 0, 0, 0],
    }
}
