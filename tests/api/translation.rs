//! Every variant of every kernel is valid, and naga translates it for each of wgpu's backends.
//! The device is wgpu's stand-in, which has any feature and runs nothing.

use std::collections::BTreeSet;
use std::io::Write;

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

/// The vectorized and the scalar kernels, each over `count` tensors in separate buffers.
fn sources(
    gpu: &Gpu,
    config: Config<AnyRule>,
    types: Types,
    average: bool,
    count: usize,
) -> Vec<String> {
    let shapes = [[2, 16], [3, 1]].repeat(count);
    let config = if average { config.average_decay(0.9) } else { config };
    let config = config
        .tensors(shapes.into_iter().enumerate().map(|(index, dims)| (index.to_string(), dims)));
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

/// The kernels of masks, lists, column rates, remapping, reports, and switching the weights.
fn row_sources(gpu: &Gpu, config: Config<AnyRule>) -> Vec<String> {
    let config = config.tensor("w", [4, 16]).tensor("ragged", [5, 3]).column_lr("w", [1.0; 16]);
    let mut optimizer = config.average_decay(0.9).build(&gpu.device, &gpu.queue).unwrap();
    let view = |dtype, len| gpu.alloc(dtype, len).unwrap();
    let (floats, indices) = (|| view(Dtype::F32, 64), |len| view(Dtype::U32, len));
    let dense = Param::new("w", floats(), floats()).average(floats());
    let mut encoder = gpu.device.create_command_encoder(&Default::default());
    for param in [dense.clone().mask(indices(4)), dense.list(indices(4), indices(1))] {
        let bindings = optimizer.bind([param]).unwrap();
        optimizer.record(&mut encoder, &bindings).unwrap();
        drop(optimizer.record_report(&mut encoder, &[&bindings]).unwrap());
        optimizer.record_eval_mode(&mut encoder, &bindings).unwrap();
        optimizer.record_train_mode(&mut encoder, &bindings).unwrap();
    }
    for name in ["w", "ragged"] {
        optimizer.record_remap(&mut encoder, name, &indices(7)).unwrap();
    }
    optimizer.shader_sources()
}

/// Within each of four families of choices, every combination.
fn variants() -> BTreeSet<String> {
    let (plain, featured) = (stand_in(wgpu::Features::empty()), stand_in(Tuning::FEATURES));
    let adam = || Config::new(AnyRule::from(Adam::default()));
    let mut all = BTreeSet::new();
    for rule in every_rule() {
        for state in [StateFormat::F32, StateFormat::Q8] {
            for tuning in [Tuning::HARDWARE, Tuning::SOFTWARE] {
                let config = Config::new(rule).state(state).tuning(tuning);
                all.extend(sources(&featured, config, PLAIN, false, 1));
            }
        }
    }
    for state in [StateFormat::F32, StateFormat::Q8] {
        for rule in [
            Adam::default().into(),
            ScheduleFreeAdam::default().into(),
            RowwiseAdam::default().into(),
        ] {
            all.extend(row_sources(&plain, Config::new(rule).state(state)));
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
    // `unpack2x16float` is used only on a device that has shown that it compiles.
    let plain = Capabilities::SHADER_FLOAT16_IN_FLOAT32;
    let capabilities = if has_array || has_long_words { Capabilities::all() } else { plain };
    let module = naga::front::wgsl::parse_str(wgsl)?;
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module)?;
    let words = spv::write_vec(&module, &info, &Default::default(), None)?;
    // naga does not validate what it writes, so `scripts/test platforms` gives these to `spirv-val`.
    if let Some(folder) = std::env::var_os("SPIRV_FOLDER") {
        let (mut file, _) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
        file.write_all(bytemuck::cast_slice(&words))?;
    }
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
    let edited = crate::custom_rule::Edited::new(Adam::default()).replacing("// Adam", "// Mine");
    assert_eq!(dispatches(edited), 1 + 2 + 25);
}

#[test]
fn the_rendered_update_kernel_is_current() {
    const PATH: &str = "shaders/rendered/adam_update.wgsl";
    let config = Config::new(Adam::default().into()).tuning(Tuning::HARDWARE);
    let sources = sources(&stand_in(wgpu::Features::empty()), config, PLAIN, false, 1);
    let wanted = ["fn update_weights", "const VECTORIZED = true"];
    let kernel = sources.iter().find(|wgsl| wanted.iter().all(|text| wgsl.contains(text))).unwrap();
    let rendered = format!(
        "// Adam's f32 update kernel as a GPU gets it, for reading only. To write this file again:\n\
         // RENDER=1 cargo test --test api the_rendered_update_kernel\n\n{kernel}"
    );
    if std::env::var_os("RENDER").is_some() {
        std::fs::write(PATH, &rendered).unwrap();
    }
    let committed = std::fs::read_to_string(PATH).unwrap();
    assert!(committed.lines().eq(rendered.lines()), "{PATH} is stale: see its first lines");
}
