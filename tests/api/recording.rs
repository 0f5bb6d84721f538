//! Steps in the caller's encoder.

use wgpu_optim::*;

use crate::harness::*;

#[test]
fn steps_in_one_encoder_each_use_their_own_rate() {
    let mut run = Run::new(adam().tensor("w", 1));
    let (bindings, mut encoder) = (run.bind(&[("w", &[1.0])]), encoder());
    for lr in [0.1, 0.01, 0.001] {
        run.optimizer.set_lr(lr).unwrap();
        run.optimizer.record(&mut encoder, &bindings).unwrap();
    }
    submit(encoder);
    assert_close(&run.weights("w"), &[0.889]);
}

#[test]
fn ten_thousand_rates_share_an_encoder() {
    let mut run = Run::new(Config::new(Sgd::default()).unchecked().tensor("w", 1));
    let (bindings, mut encoder) = (run.bind(&[("w", &[1.0])]), encoder());
    // Distinct multiples of 2⁻²⁶ that keep the weight below ¼, so every subtraction is exact.
    write(run.param("w").weights(), &[0.0]);
    for step in 1..=10_000 {
        let group = &mut run.optimizer.groups_mut()[0];
        (group.lr, group.maximize) = (f64::from(step) / 2f64.powi(26), step % 2 == 0);
        run.optimizer.record(&mut encoder, &bindings).unwrap();
    }
    submit(encoder);
    assert_eq!(run.weights("w"), [5000.0 / 2f32.powi(26)]);
}

#[test]
fn a_dropped_encoder_leaves_no_trace() {
    let mut run = Run::new(adam().tensor("w", 1));
    let bindings = run.bind(&[("w", &[1.0])]);
    run.optimizer.set_lr(0.25).unwrap();
    run.optimizer.record(&mut encoder(), &bindings).unwrap();
    assert_eq!((run.weights("w"), run.state("w").step), (vec![1.0], 0));
    run.optimizer.step(&bindings).unwrap();
    assert_close(&run.weights("w"), &[0.75]);
    assert_eq!(run.state("w").step, 1);
}

/// On a device of its own, whose objects can be counted.
fn counted(config: Config<Adam>) -> (Gpu, Optimizer<Adam>, Bindings) {
    let gpu = own_gpu(wgpu::Limits::default());
    let mut optimizer = config.tensor("w", 4).build(&gpu.device, &gpu.queue).unwrap();
    let [weights, grad] = [(); 2].map(|()| gpu.alloc(Dtype::F32, 4).unwrap());
    let bindings = optimizer.bind([("w", weights, grad)]).unwrap();
    optimizer.step(&bindings).unwrap();
    (gpu, optimizer, bindings)
}

#[test]
fn a_steady_step_creates_nothing_and_a_changed_one_compiles_nothing() {
    let (gpu, mut optimizer, bindings) = counted(adam().clip_norm(1.0));
    let before = objects(&gpu);
    assert!(before[0] > 0);
    // The encoder keeps alive whatever its steps create.
    let mut encoder = gpu.device.create_command_encoder(&Default::default());
    for _ in 0..20 {
        optimizer.set_lr(0.1).unwrap();
        optimizer.record(&mut encoder, &bindings).unwrap();
    }
    assert_eq!(objects(&gpu), before);

    let group = &mut optimizer.groups_mut()[0];
    (group.rule.beta1, group.weight_decay, group.maximize) = (0.5, WeightDecay::L2(0.1), true);
    optimizer.record(&mut encoder, &bindings).unwrap();
    assert_eq!(objects(&gpu)[1..3], [before[1] + 1, before[2]]);
}

#[test]
fn memory_levels_off_over_a_hundred_thousand_steps() {
    let (gpu, mut optimizer, bindings) = counted(adam().unchecked());
    let mut steps = |range: std::ops::Range<u32>| {
        for step in range {
            optimizer.set_lr(1.0 / f64::from(step)).unwrap();
            optimizer.step(&bindings).unwrap();
        }
        objects(&gpu)
    };
    assert_eq!(steps(1..1000), steps(1000..100_000));
    assert_eq!(optimizer.read_state("w").block_on().unwrap().step, 100_000);
}

#[test]
fn an_optimizer_can_be_dropped_with_work_in_flight() {
    let mut run = Run::new(adam().tensor("w", 100_000));
    let (bindings, mut encoder) = (run.bind(&[("w", &vec![1.0; 100_000])]), encoder());
    run.optimizer.step(&bindings).unwrap();
    run.optimizer.record(&mut encoder, &bindings).unwrap();
    drop((run.optimizer, bindings));
    submit(encoder);
    assert_close(&read(run.params[0].weights()), &vec![0.8; 100_000]);
}

#[test]
fn eight_threads_share_a_device() {
    std::thread::scope(|scope| {
        for thread in 1..=8 {
            let mut run = Run::new(adam().lr(0.001 * f64::from(thread)).tensor("w", 1000));
            scope.spawn(move || {
                for _ in 0..5 {
                    assert_close(
                        &[run.step(&[("w", &[thread as f32; 1000])]).norm.unwrap()],
                        &[f64::from(thread) * 1000f64.sqrt()],
                    );
                }
                assert_close(&run.weights("w"), &[1.0 - 0.005 * f64::from(thread); 1000]);
            });
        }
    });
}

#[test]
fn futures_can_move_between_threads() {
    let (file, view) = (tempfile::NamedTempFile::new().unwrap(), upload(Dtype::F32, &[0.0]));
    let mut optimizer = build(adam().tensor("w", 1)).unwrap();
    let task = async move {
        let Gpu { device, queue } = gpu();
        let state = TensorState { step: 7, ..optimizer.read_state("w").await? };
        optimizer.write_state("w", &state).await?;
        optimizer.save(file.path()).await?;
        let loaded = Checkpoint::open(file.path())?
            .load::<Adam>([("w".to_owned(), 1)], device, queue)
            .await?;
        let step = loaded.read_state("w").await?.step + loaded.report().await?.skips;
        gpu().write(&view, &[step as f32]).await?;
        gpu().read(&view).await
    };
    assert_eq!(std::thread::spawn(move || task.block_on()).join().unwrap().unwrap(), [7.0]);
}

#[test]
fn eight_threads_find_and_open_adapters_at_once() {
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                assert!((0..50).all(|_| !adapters().block_on().is_empty()));
                let gpu = Gpu::open().block_on().unwrap();
                assert_eq!(gpu.read(&gpu.alloc(Dtype::F32, 1).unwrap()).block_on().unwrap(), [0.0]);
            });
        }
    });
}
