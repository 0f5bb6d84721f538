//! Saving and loading.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use wgpu_optim::verify::random_gradient;
use wgpu_optim::*;

use crate::harness::*;

pub fn saved<R: Rule + serde::Serialize>(optimizer: &Optimizer<R>) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.safetensors");
    optimizer.save(&path).block_on().unwrap();
    (folder, path)
}

pub fn load(path: &Path, tensors: &[(&str, u64)]) -> Result<Optimizer<AnyRule>> {
    Checkpoint::open(path)?.load(tensors.iter().copied(), &gpu().device, &gpu().queue).block_on()
}

pub fn restore(
    checkpoint: Checkpoint,
    amend: impl FnOnce(Config<AnyRule>) -> Config<AnyRule>,
) -> Optimizer<AnyRule> {
    let config = amend(checkpoint.config().unwrap());
    checkpoint.restore(config, &gpu().device, &gpu().queue).block_on().unwrap()
}

const TENSORS: [(&str, u64); 3] = [("a", 1001), ("b.bias", 5), ("empty", 0)];

/// Every format of state and weights, and every scope of moment.
fn formats() -> Vec<(Config<AnyRule>, Dtype)> {
    let scale =
        LossScale::Dynamic(DynamicScale { initial: 4.0, growth_interval: 2, ..Default::default() });
    let config = |rule: AnyRule| {
        let config = Config::new(rule)
            .seed(9)
            .loss_scale(scale)
            .clip_norm(0.3)
            .average_decay(0.5)
            .lr(0.1 / 3.0);
        config.tensor("a", [77, 13]).group(rule).maximize().tensors(TENSORS[1..].iter().copied())
    };
    let [adadelta, adam, yogi] = main_rules();
    let amsgrad = Adam { amsgrad: true, ..Adam::default() }.into();
    vec![
        (config(adam), Dtype::F32),
        (config(amsgrad), Dtype::Bf16),
        (config(yogi).state(StateFormat::Q8), Dtype::Bf16),
        (config(adadelta).state(StateFormat::Q8), Dtype::F32),
        (config(momentum()).state(StateFormat::Q8), Dtype::F32),
        (config(Sgd::default().into()), Dtype::Bf16),
        (config(NAdam::default().into()), Dtype::F32),
        (config(ScheduleFreeAdam::default().into()).state(StateFormat::Q8), Dtype::F32),
        (config(Adafactor::default().into()), Dtype::F32),
        (config(RowwiseAdam::default().into()).state(StateFormat::Q8), Dtype::Bf16),
    ]
}

/// Takes some steps from `start`, which is the weights and average of "a", and returns those.
fn advance(
    optimizer: Optimizer<AnyRule>,
    weights: Dtype,
    start: &[f32],
    steps: std::ops::Range<u64>,
) -> (Optimizer<AnyRule>, Vec<f32>) {
    let mut run = Run::over(optimizer, weights, Dtype::F16);
    let average = upload(Dtype::F32, &start[1001..]);
    write(run.param("a").weights(), &start[..1001]);
    run.params[0] = run.param("a").clone().average(average.clone());
    for step in steps {
        run.step(&[("a", &random_gradient(1001, step)), ("b.bias", &random_gradient(5, step))]);
    }
    let end = [run.weights("a"), read(&average)].concat();
    (run.optimizer, end)
}

#[test]
fn a_run_resumed_in_a_new_process_has_the_bits_of_an_unbroken_one() {
    if let Some(folder) = child_argument() {
        for (index, (_, weights)) in formats().into_iter().enumerate() {
            let file = |name: &str| Path::new(&folder).join(format!("{index}.{name}"));
            let start = bytemuck::pod_collect_to_vec(&std::fs::read(file("weights")).unwrap());
            let (optimizer, end) =
                advance(load(&file("state"), &TENSORS).unwrap(), weights, &start, 3..6);
            optimizer.save(file("state")).block_on().unwrap();
            std::fs::write(file("weights"), bytemuck::cast_slice(&end)).unwrap();
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = |index: usize, name: &str| folder.path().join(format!("{index}.{name}"));
    let unbroken = formats().into_iter().enumerate().map(|(index, (config, weights))| {
        let (optimizer, middle) = advance(build(config).unwrap(), weights, &[1.0; 2002], 0..3);
        optimizer.save(file(index, "state")).block_on().unwrap();
        std::fs::write(file(index, "weights"), bytemuck::cast_slice(&middle)).unwrap();
        advance(optimizer, weights, &middle, 3..6)
    });
    let unbroken: Vec<_> = unbroken.collect();
    assert_child_passes(child(
        "checkpoints::a_run_resumed_in_a_new_process_has_the_bits_of_an_unbroken_one",
        folder.path(),
        "",
    ));
    for (index, (optimizer, end)) in unbroken.iter().enumerate() {
        assert!(
            std::fs::read(file(index, "weights")).unwrap() == bytemuck::cast_slice::<_, u8>(end),
            "format {index}"
        );
        let resumed = load(&file(index, "state"), &TENSORS).unwrap();
        assert_eq!(
            resumed.read_state("b.bias").block_on().unwrap(),
            optimizer.read_state("b.bias").block_on().unwrap()
        );
        assert_eq!([read(&resumed.loss_scale()), read(&optimizer.loss_scale())], [[32.0]; 2]);
    }
}

pub fn two_tensors() -> Run<Adam> {
    let mut run = Run::new(adam().tensors([("A", 2), ("B", 3)]));
    run.step(&[("A", &[1.0; 2])]);
    run.step(&[("A", &[1.0; 2]), ("B", &[-2.0; 3])]);
    run
}

#[test]
fn state_is_found_by_name() {
    let run = two_tensors();
    let (_folder, path) = saved(&run.optimizer);
    let reordered = adam().tensors([("B", 3), ("A", 2)]);
    let loaded = Checkpoint::open(&path)
        .unwrap()
        .restore(reordered, &gpu().device, &gpu().queue)
        .block_on()
        .unwrap();
    for name in ["A", "B"] {
        assert_eq!(loaded.read_state(name).block_on().unwrap(), run.state(name));
    }
    assert_refused(load(&path, &[("B", 3), ("A", 2), ("C", 1)]), &["`C`", "not in the checkpoint"]);
    assert_refused(load(&path, &[("A", 2)]), &["`B`", "not in the model"]);
    assert_refused(
        load(&path, &[("A", 2), ("B", 4)]),
        &["`B`", "4 elements", "3 in the checkpoint"],
    );
    assert_refused(Checkpoint::open(&path).unwrap().config::<Yogi>(), &["adam", "yogi"]);
}

#[test]
fn a_checkpoint_in_memory_is_the_file() {
    let run = two_tensors();
    let (bytes, (_folder, path)) =
        (run.optimizer.to_bytes().block_on().unwrap(), saved(&run.optimizer));
    assert_refused(Checkpoint::from_bytes(bytes[..bytes.len() - 1].to_vec()), &["cut short"]);
    let from_file = Checkpoint::from_bytes(std::fs::read(&path).unwrap());
    std::fs::write(&path, bytes).unwrap();
    for checkpoint in [from_file, Checkpoint::open(&path)] {
        let loaded = checkpoint.unwrap().load::<Adam>(
            run.optimizer.config().lens(),
            &gpu().device,
            &gpu().queue,
        );
        assert_eq!(loaded.block_on().unwrap().read_state("B").block_on().unwrap(), run.state("B"));
    }
}

#[test]
fn the_file_uses_pytorchs_names() {
    let (_folder, path) = saved(&two_tensors().optimizer);
    let bytes = std::fs::read(path).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(file.tensor("A.step").unwrap().data(), 2i64.to_le_bytes());
    for (key, value) in [("B.exp_avg", -0.2), ("B.exp_avg_sq", 0.004)] {
        assert_close(
            &bytemuck::pod_collect_to_vec::<_, f32>(file.tensor(key).unwrap().data()),
            &[value; 3],
        );
    }
}

#[test]
fn the_files_hyper_parameters_are_used() {
    let config = Config::new(Adam { beta1: 0.5, beta2: 0.9, ..Adam::default() }).lr(0.1);
    let before = assert_steps(config, &[&[1.0], &[1.0], &[1.0]], &[0.7]);
    let (_folder, path) = saved(&before.optimizer);
    let mut run = Run { optimizer: load(&path, &[("w", 1)]).unwrap(), params: before.params };
    run.step(&[("w", &[1.0])]);
    assert_close(&run.weights("w"), &[0.6]);
}

#[test]
fn tensors_come_from_several_files_and_can_be_left_out() {
    let stepped = |name: &str, lr| {
        let mut run = Run::new(adam().lr(lr).tensor(name, 1));
        run.step(&[(name, &[name.len() as f32])]);
        saved(&run.optimizer)
    };
    let [a, bb, other] = [stepped("a", 0.1), stepped("bb", 0.1), stepped("c", 0.2)];
    let both = || Checkpoint::open_all([&a.1, &bb.1]).unwrap();
    let joined = restore(both(), |config| config);
    assert_close(
        &["a", "bb"].map(|name| joined.read_state(name).block_on().unwrap().moments[0][0]),
        &[0.1, 0.2],
    );
    let share = restore(both().retain(|name| name == "bb"), |config| config);
    assert_eq!(share.config().lens().collect::<Vec<_>>(), [("bb", 1)]);
    assert_refused(Checkpoint::open_all([&a.1, &a.1]), &["`a`", "twice"]);
    assert_refused(Checkpoint::open_all([&a.1, &other.1]), &["differ"]);
    let behind = saved(&build(adam().tensor("d", 1)).unwrap());
    assert_refused(Checkpoint::open_all([&a.1, &behind.1]), &["step count"]);
}

#[test]
fn averages_that_were_not_saved_can_start_again() {
    let step = |optimizer: Optimizer<AnyRule>| {
        let (mut run, average) =
            (Run::over(optimizer, Dtype::F32, Dtype::F32), upload(Dtype::F32, &[0.0]));
        run.params[0] = run.param("w").clone().average(average.clone());
        run.step(&[("w", &[0.0])]);
        assert_eq!(read(&average), [1.0]);
        saved(&run.optimizer)
    };
    let (_folder, path) =
        step(build(Config::new(momentum()).average_decay(0.9).tensor("w", 1)).unwrap());
    step(restore(Checkpoint::open(path).unwrap().restart_averages(), |config| config));
}

#[test]
fn state_loads_under_other_limits_and_in_the_other_format() {
    const LEN: u64 = 300_003;
    let tiny = wgpu::Limits { max_storage_buffer_binding_size: 100_000, ..Default::default() };
    let mut run = Run::new(adam().tensor("w", LEN));
    run.step(&[("w", &random_gradient(LEN, 1).iter().map(|g| g + 0.3).collect::<Vec<_>>())]);
    let convert = |path: &Path, format| {
        restore(Checkpoint::open(path).unwrap(), |config| config.state(format).limits(tiny.clone()))
    };
    let state = |optimizer: &Optimizer<AnyRule>| optimizer.read_state("w").block_on().unwrap();

    let (_folder, wide) = saved(&run.optimizer);
    assert!(state(&convert(&wide, StateFormat::F32)) == run.state("w"));
    let q8 = convert(&wide, StateFormat::Q8);
    let pairs = state(&q8).moments.concat().into_iter().zip(run.state("w").moments.concat());
    assert!(pairs.into_iter().all(|(got, exact)| (got / exact - 1.0).abs() < 0.02));

    let (_folder, compact) = saved(&q8);
    assert!(std::fs::metadata(&compact).unwrap().len() < LEN * 9 / 4 + 2000);
    assert!(state(&convert(&compact, StateFormat::F32)) == state(&q8));
}

#[test]
fn tensors_keep_the_callers_order_and_the_same_state_gives_the_same_bytes() {
    let names: Vec<_> = (0..=10).map(|index| index.to_string()).collect();
    let optimizer = build(adam().tensors(names.iter().map(|name| (name, 1)))).unwrap();
    let snapshot = || optimizer.snapshot().metadata("b", 1).metadata("a", 2).to_bytes().block_on();
    let bytes = snapshot().unwrap();
    assert!((0..8).all(|_| snapshot().unwrap() == bytes));
    let loaded = restore(Checkpoint::from_bytes(bytes).unwrap(), |config| config);
    assert!(loaded.config().lens().map(|(name, _)| name).eq(&names));
}

#[test]
fn an_amendment_reaches_every_group_and_keeps_the_learned_scale() {
    let dynamic = DynamicScale { initial: 1024.0, ..Default::default() };
    let config = adam().loss_scale(LossScale::Dynamic(dynamic)).tensor("a", 1);
    let mut run = Run::new(config.group(Adam::default()).tensor("b", 1));
    run.optimizer.set_lr_factor(0.0).unwrap();
    run.step(&[("a", &[f32::INFINITY])]);
    let (_folder, path) = saved(&run.optimizer);
    let slower = LossScale::Dynamic(DynamicScale { growth_interval: 9, ..dynamic });
    let amended = restore(Checkpoint::open(path).unwrap(), |c| c.lr(1e-5).loss_scale(slower));
    assert!(amended.config().groups().iter().map(|group| group.lr).eq([1e-5; 2]));
    assert_eq!(read(&amended.loss_scale()), [512.0]);
    let mut amended = Run::over(amended, Dtype::F32, Dtype::F32);
    amended.step(&[("a", &[512.0])]);
    run.optimizer.set_lr(0.25).unwrap();
    run.step(&[("a", &[512.0])]);
    assert_close(&[amended.weights("a"), run.weights("a")].concat(), &[1.0 - 1e-5, 0.75]);

    let group = &mut run.optimizer.groups_mut()[1];
    (group.lr, group.weight_decay) = (0.01, WeightDecay::L2(0.1));
    let checkpoint = Checkpoint::open(saved(&run.optimizer).0.path().join("state.safetensors"));
    let config = checkpoint.unwrap().config::<Adam>().unwrap();
    assert_refused(build(config.clone().lr(1e-5)), &["differ", "lr_factor"]);
    assert_refused(build(config.weight_decay(WeightDecay::L2(0.2))), &["differ", "groups_mut"]);
}

#[test]
fn shapes_and_column_rates_are_kept_and_tensors_can_be_renamed_or_new() {
    let config =
        Config::new(momentum()).lr(0.1).tensor("old.w", [1, 2]).column_lr("old.w", [1.0, 0.5]);
    let mut run = Run::new(config);
    run.step(&[("old.w", &[1.0; 2])]);
    let (_folder, path) = saved(&run.optimizer);
    let open = || Checkpoint::open(&path).unwrap().rename(|name| name.replace("old.", "")).unwrap();
    assert_eq!(open().shapes().collect::<Vec<_>>(), [("w", Shape::from([1, 2]))]);
    assert_refused(open().config_for::<Sgd>([("w", [2, 1])]), &["`w`", "shape"]);

    let Gpu { device, queue } = gpu();
    let loaded = open().start_missing().load::<Sgd>([("new", 1), ("w", 2)], device, queue);
    let mut run = Run::over(loaded.block_on().unwrap(), Dtype::F32, Dtype::F32);
    run.step(&[("new", &[1.0]), ("w", &[1.0; 2])]);
    assert_close(&[run.weights("new"), run.weights("w")].concat(), &[0.9, 0.81, 0.905]);
}
