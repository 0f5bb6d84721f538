//! Every variant of every kernel is valid, and naga translates it for each of wgpu's backends.
//! The device is wgpu's stand-in, which has any feature and runs nothing.

use std::collections::BTreeSet;

use naga::back::{glsl, hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rayon::prelude::*;
use wgpu_optim::*;

use crate::harness::every_rule;

/// Weights, gradient and copy.
type Types = (Dtype, Dtype, Option<Dtype>);

const PLAIN: Types = (Dtype::F32, Dtype::F32, None);

fn stand_in(required_features: wgpu::Features) -> Gpu {
    let required_limits = wgpu::Limits {
        max_storage_buffers_per_shader_stage: 12,
        max_binding_array_elements_per_shader_stage: 255,
        ..Default::default()
    };
    let descriptor =
        wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
    let (device, queue) = wgpu::Device::noop(&descriptor);
    Gpu { device, queue }
}

/// The wide and the narrow kernels, each over `count` tensors in separate buffers.
fn sources(
    gpu: &Gpu,
    config: Config<AnyRule>,
    types: Types,
    average: bool,
    count: usize,
) -> Vec<String> {
    let lens = [16, 3].repeat(count);
    let config = if average { config.average_decay(0.9) } else { config };
    let config =
        config.tensors(lens.into_iter().enumerate().map(|(index, len)| (index.to_string(), len)));
    let optimizer = config.build(&gpu.device, &gpu.queue).unwrap();
    let param = |(name, len)| {
        let view = |dtype| gpu.alloc(dtype, len).unwrap();
        let param = Param::new(name, view(types.0), view(types.1));
        let param = types.2.into_iter().fold(param, |param, copy| param.copy(view(copy)));
        if average { param.average(view(Dtype::F32)) } else { param }
    };
    optimizer.bind(optimizer.config().lens().map(param)).unwrap();
    optimizer.shader_sources()
}

/// Within each of three families of choices, every combination.
fn variants() -> BTreeSet<String> {
    let (plain, featured) = (stand_in(wgpu::Features::empty()), stand_in(Tuning::FEATURES));
    let adam = || Config::new(AnyRule::from(Adam::default()));
    let mut all = BTreeSet::new();
    for rule in every_rule() {
        let formats = [StateFormat::F32, StateFormat::Q8];
        for &state in &formats[..if rule.moments().len() < 3 { 2 } else { 1 }] {
            for tuning in [Tuning::HARDWARE, Tuning::SOFTWARE] {
                all.extend(sources(
                    &featured,
                    Config::new(rule).state(state).tuning(tuning),
                    PLAIN,
                    false,
                    1,
                ));
            }
        }
    }
    let (f32, f16, bf16) = (Dtype::F32, Dtype::F16, Dtype::Bf16);
    for (weights, copy) in [(f32, None), (f32, Some(f16)), (f32, Some(bf16)), (bf16, None)] {
        for (grads, average) in
            [f32, f16, bf16].into_iter().flat_map(|grads| [(grads, false), (grads, true)])
        {
            // One slot for a role, a switch between several, and a binding array.
            for (gpu, count) in [(&plain, 1), (&plain, 2), (&featured, 2)] {
                all.extend(sources(gpu, adam(), (weights, grads, copy), average, count));
            }
        }
    }
    let clips = [Clip::Norm(1.0), Clip::TensorNorm(1.0), Clip::Value(1.0)];
    for config in clips.map(|clip| adam().clip(clip)).into_iter().chain([adam()]) {
        for scale in [LossScale::Fixed(1.0), LossScale::Dynamic(DynamicScale::default())] {
            let config = config.clone().loss_scale(scale);
            for config in [config.clone(), config.zero_grads()] {
                all.extend(sources(&plain, config, PLAIN, false, 1));
            }
        }
    }
    all
}

/// Returns how many languages it went to. Binding arrays are used on Vulkan alone, and OpenGL has no 64-bit words.
fn translate(wgsl: &str) -> Result<usize, Box<dyn std::error::Error>> {
    let (has_array, has_long_words) = (wgsl.contains("binding_array<"), wgsl.contains("<u64>"));
    let capabilities =
        if has_array || has_long_words { Capabilities::all() } else { Capabilities::empty() };
    let module = naga::front::wgsl::parse_str(wgsl)?;
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module)?;
    spv::write_vec(&module, &info, &Default::default(), None)?;
    if has_array {
        return Ok(1);
    }
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (_, translated) = msl::write_string(&module, &info, &options, &Default::default())?;
    translated.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    let (mut text, options, pipeline) = (String::new(), Default::default(), Default::default());
    let translated =
        hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None)?;
    translated.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    if has_long_words {
        return Ok(3);
    }
    for entry in &module.entry_points {
        let pipeline = glsl::PipelineOptions {
            shader_stage: entry.stage,
            entry_point: entry.name.clone(),
            multiview: None,
        };
        glsl::Writer::new(
            &mut text,
            &module,
            &info,
            &Default::default(),
            &pipeline,
            Default::default(),
        )?
        .write()?;
    }
    Ok(4)
}

#[test]
fn every_variant_translates_to_spirv_msl_hlsl_and_glsl() {
    let variants = variants();
    println!("{} variants", variants.len());
    let translate =
        |wgsl: &String| translate(wgsl).unwrap_or_else(|error| panic!("{error}\n{wgsl}"));
    assert_eq!(variants.par_iter().map(translate).collect::<BTreeSet<_>>(), [1, 3, 4].into());
}

#[test]
fn scattered_tensors_share_a_binding_array_unless_the_rule_is_unknown() {
    fn dispatches(rule: impl Rule) -> usize {
        let gpu = stand_in(Tuning::FEATURES);
        let config = Config::new(rule).tensors((0..100).map(|index| (index.to_string(), 16)));
        let optimizer = config.build(&gpu.device, &gpu.queue).unwrap();
        let view = || gpu.alloc(Dtype::F32, 16).unwrap();
        let params = optimizer.config().lens().map(|(name, _)| (name, view(), view()));
        optimizer.bind(params).unwrap().dispatches()
    }
    assert_eq!(dispatches(Adam::default()), 4);
    let mut edited = crate::custom_rule::Edited::new(Adam::default());
    edited.wgsl += "// No longer the built-in rule.";
    assert_eq!(dispatches(edited), 13 + 2 + 25);
}
