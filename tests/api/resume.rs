//! A run that is killed goes on from its one file.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use wgpu_optim::*;

use crate::harness::*;

const KILLS: u32 = 20;

/// Trains up to step `end`, from the file if there is one, and saves after every step.
fn train(path: &Path, end: u32) {
    let scale = DynamicScale { initial: 256.0, growth_interval: 3, ..Default::default() };
    let config = adam().loss_scale(LossScale::Dynamic(scale)).average_decay(0.9).clip_norm(1.0);
    let config = config.tensor("w", [300, 100]).group(Adam::default()).lr(0.01).tensor("b", 7);
    let (mut run, mut start) = (Run::typed(config, Dtype::F32, Dtype::F16), 0);
    run.add_average("w");
    if path.exists() {
        let mut checkpoint = Checkpoint::open(path).unwrap();
        start = checkpoint.metadata()["next_batch"].parse().unwrap();
        assert_eq!(checkpoint.steps(), start);
        checkpoint.restore_weights(gpu(), &run.params).block_on().unwrap();
        let loaded = checkpoint.load(run.optimizer.config().lens(), &gpu().device, &gpu().queue);
        run.optimizer = loaded.block_on().unwrap();
    }
    for step in start..end {
        run.optimizer.set_lr_factor(1.0 / f64::from(1 + step)).unwrap();
        // The gradient depends on the weights, and overflows f16 whenever the scale has grown enough.
        let scale = read(&run.optimizer.loss_scale())[0];
        let [w, b] = ["w", "b"].map(|name| {
            let noise = verify::random_gradient(run.param(name).grad().len, step.into());
            run.weights(name)
                .iter()
                .zip(noise)
                .map(|(p, n)| 30.0 * scale * (p + n))
                .collect::<Vec<_>>()
        });
        run.step(&[("w", &w), ("b", &b)]);
        let snapshot =
            run.optimizer.snapshot().weights(&run.params).metadata("next_batch", step + 1);
        snapshot.save(path).block_on().unwrap();
        println!("saved");
    }
    let report = run.report();
    assert!(report.skips > 0 && report.skips < end / 2, "{report:?}");
}

#[test]
fn a_run_killed_at_twenty_random_moments_ends_with_the_bits_of_an_unbroken_one() {
    const TEST: &str =
        "resume::a_run_killed_at_twenty_random_moments_ends_with_the_bits_of_an_unbroken_one";
    if let Some(path) = child_argument() {
        return train(path.as_ref(), u32::MAX);
    }
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let [broken, unbroken] = ["broken", "unbroken"].map(|name| folder.path().join(name));
    for _ in 0..KILLS {
        let mut process = child(TEST, &broken, "").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("saved")));
        std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
        process.kill().unwrap();
        process.wait().unwrap();
    }
    let end = Checkpoint::open(&broken).unwrap().steps() + 2;
    assert!(end >= KILLS + 2);
    [&broken, &unbroken].iter().for_each(|path| train(path, end));
    assert!(std::fs::read(broken).unwrap() == std::fs::read(unbroken).unwrap());
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
}
