//! 8-bit state is close to f32, and safe.

use std::ops::Range;

use fastrand::Rng;
use wgpu_optim::*;

use crate::custom_rule::Edited;
use crate::harness::*;

fn normal(rng: &mut Rng) -> f32 {
    (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (std::f32::consts::TAU * rng.f32()).cos()
}

/// An optimizer in each format, over weights that start at zero.
struct Pair<R> {
    f32: Run<R>,
    q8: Run<R>,
}

impl<R: Rule> Pair<R> {
    fn new(config: Config<R>, len: usize) -> Self {
        let [f32, q8] = [StateFormat::F32, StateFormat::Q8].map(|state| {
            let run = Run::new(config.clone().state(state).tensor("w", len as u64));
            write(run.param("w").weights(), &vec![0.0; len]);
            run
        });
        Self { f32, q8 }
    }

    /// Uploads all the gradients at once, then steps through them.
    fn feed(&mut self, grads: &[Vec<f32>]) {
        let (all, len) = (upload(Dtype::F32, &grads.concat()), grads[0].len() as u64);
        for run in [&mut self.f32, &mut self.q8] {
            let (bindings, mut encoder) =
                (run.optimizer.bind(run.params.clone()).unwrap(), encoder());
            for step in 0..grads.len() as u64 {
                encoder.copy_buffer_to_buffer(
                    &all.buffer,
                    4 * len * step,
                    &run.params[0].grad().buffer,
                    0,
                    4 * len,
                );
                run.optimizer.record(&mut encoder, &bindings).unwrap();
            }
            submit(encoder);
        }
    }

    /// The relative L2 error of some weights' movement.
    fn drift(&self, elements: Range<usize>) -> f64 {
        let [exact, got] =
            [&self.f32, &self.q8].map(|run| run.weights("w")[elements.clone()].to_vec());
        let misses: Vec<_> =
            exact.iter().zip(got).map(|(exact, got)| (got - exact).powi(2)).collect();
        (mean(&misses) / mean(&exact.iter().map(|exact| exact * exact).collect::<Vec<_>>())).sqrt()
    }

    /// The mean of a moment in q8 over its f32 value.
    fn ratio(&self, moment: usize) -> f64 {
        let (exact, got) = (self.f32.state("w"), self.q8.state("w"));
        mean(
            &got.moments[moment]
                .iter()
                .zip(&exact.moments[moment])
                .map(|(got, exact)| got / exact)
                .collect::<Vec<_>>(),
        )
    }
}

/// 2,000 noisy gradients whose sizes spread over two decades. Half of them fall tenfold
/// at step 200. Each element's mean is a random multiple of its noise, of about `signal`.
fn noisy_gradients(len: usize, signal: f32) -> Vec<Vec<f32>> {
    let mut rng = Rng::with_seed(7);
    let elements: Vec<_> = (0..len)
        .map(|_| (10f32.powf(-2.0 * rng.f32()), signal * normal(&mut rng), rng.bool()))
        .collect();
    let gradient = |step| {
        let value = |&(size, mean, falls): &(f32, f32, bool)| {
            size * (mean + normal(&mut rng)) * if falls && step >= 200 { 0.1 } else { 1.0 }
        };
        elements.iter().map(value).collect()
    };
    (0..2000).map(gradient).collect()
}

fn moments(rule: AnyRule) -> Vec<Moment> {
    rule.signature(1).moments
}

#[test]
fn drift_is_small() {
    let heavy = Sgd { momentum: 0.99, ..Sgd::default() }.into();
    let rules = AnyRule::variants().chain([("momentum 0.99", heavy)]);
    let coded = |moment: &Moment| moment.allows_q8 && moment.scope == Scope::Element;
    // Side by side in one tensor.
    let parts = [(0.0, 1.0), (0.0, 0.01), (0.3, 1.0), (1.0, 1.0)];
    let mut grads = vec![Vec::new(); 2000];
    for (signal, size) in parts {
        for (all, part) in grads.iter_mut().zip(noisy_gradients(1024, signal)) {
            all.extend(part.iter().map(|g| size * g));
        }
    }
    let mut too_large = Vec::new();
    for (name, rule) in rules.filter(|&(_, rule)| moments(rule).iter().any(coded)) {
        let mut pair = Pair::new(Config::new(rule), 4096);
        pair.feed(&grads);
        let drifts = [0, 1, 2, 3].map(|part| pair.drift(1024 * part..1024 * (part + 1)));
        println!("drift of {name}: {drifts:.3?}");
        // docs/q8.md explains why these drift further under gradients that are all noise.
        let with_no_signal = match name {
            "lion" | "momentum 0.99" => 0.3,
            "radam" | "adamax" | "rmsprop_momentum" => 0.1,
            _ => 0.08,
        };
        let limits = parts.map(|(signal, _)| if signal == 0.0 { with_no_signal } else { 0.08 });
        too_large
            .extend((!drifts.iter().zip(limits).all(|(&d, limit)| d <= limit)).then_some(name));
    }
    assert!(too_large.is_empty(), "{too_large:?}");
}

#[test]
fn two_moments_take_two_and_a_quarter_bytes_and_one_takes_half() {
    let bytes = |rule| {
        let config = Config::new(rule).state(StateFormat::Q8).tensor("w", [1024, 1024]);
        let optimizer = build(config).unwrap();
        (optimizer.state_bytes(), optimizer.state_bytes_per_param())
    };
    assert_eq!(main_rules().map(bytes), [(9 << 18, 2.25); 3]);
    assert_eq!(bytes(RowwiseAdam::default().into()), ((9 << 17) + 4 * 1024, 1.125));
}

/// One rule for each way of coding the state.
fn stateful_rules() -> impl Iterator<Item = AnyRule> {
    main_rules().into_iter().chain([
        RmsProp::default().into(),
        AdaGrad::default().into(),
        momentum(),
    ])
}

/// How far the odd elements of each block move in q8, over how far they do in f32,
/// when their gradients are `smaller` times smaller than the even ones'.
fn share_moved_by_small_columns(rule: AnyRule, smaller: f32) -> f64 {
    let mut rng = Rng::with_seed(3);
    let mut gradient = || {
        let size = |i| if i % 2 == 1 { 1.0 / smaller } else { 1.0 };
        (0..256).map(|i| size(i) * (1.0 + normal(&mut rng))).collect()
    };
    let mut pair = Pair::new(Config::new(rule), 256);
    pair.feed(&(0..300).map(|_| gradient()).collect::<Vec<_>>());
    let moved =
        |run: &Run<_>| mean(&run.weights("w").into_iter().skip(1).step_by(2).collect::<Vec<_>>());
    moved(&pair.q8) / moved(&pair.f32)
}

#[test]
fn columns_whose_gradients_are_decades_apart_move_as_in_f32() {
    let eps = 1e-15;
    let rules = [
        Adam { eps, ..Adam::default() }.into(),
        RmsProp { eps, ..RmsProp::default() }.into(),
        NAdam { eps, ..NAdam::default() }.into(),
        Sgd { momentum: 0.99, ..Sgd::default() }.into(),
        Lion::default().into(),
    ];
    for rule in rules {
        let shares =
            [1e4, 1e5, 1e6, 1e8].map(|smaller| share_moved_by_small_columns(rule, smaller));
        println!("small columns of {} move {shares:.3?}", rule.name());
        assert!(shares.iter().all(|share| (0.9..1.1).contains(share)), "{rule:?}: {shares:?}");
    }
}

#[test]
fn a_huge_or_nan_weight_under_l2_decay_does_not_stop_its_neighbours() {
    for bad in [f32::NAN, f32::INFINITY, 1e22] {
        let mut pair = Pair::new(adam().weight_decay(WeightDecay::L2(0.01)), 16);
        let weights = [vec![bad], vec![1.0; 15]].concat();
        [&pair.f32, &pair.q8].iter().for_each(|run| write(run.param("w").weights(), &weights));
        pair.feed(&vec![vec![1.0; 16]; 20]);
        let moved = |run: &Run<_>| 1.0 - mean(&run.weights("w")[1..]);
        assert!(moved(&pair.f32) > 1.9);
        approx::assert_relative_eq!(moved(&pair.q8), moved(&pair.f32), max_relative = 0.1);
    }
}

#[test]
fn a_zero_stays_zero_and_no_step_is_far_above_the_rate() {
    let grad = [1.0, 0.0, -0.3, 1e-3];
    for rule in stateful_rules() {
        let mut pair = Pair::new(Config::new(rule).lr(1e-3), 4);
        let mut before = [vec![0.0; 4], vec![0.0; 4]];
        for _ in 0..if rule.name() == "adam" { 500 } else { 50 } {
            for run in [&mut pair.f32, &mut pair.q8] {
                run.step(&[("w", &grad)]);
            }
            let after = [pair.f32.weights("w"), pair.q8.weights("w")];
            let moved = |format: usize, i: usize| (after[format][i] - before[format][i]).abs();
            assert!(
                (0..4).all(|i| moved(1, i) <= 2.0 * moved(0, i)),
                "{rule:?}: {before:?} to {after:?}"
            );
            before = after;
        }
        for i in [0, 2, 3] {
            approx::assert_relative_eq!(before[1][i], before[0][i], max_relative = 0.2);
        }
        assert_eq!((before[1][1].to_bits(), pair.q8.state("w").moments[0][1]), (0, 0.0));
    }
}

#[test]
fn an_outlier_neither_blows_up_nor_stalls_its_neighbours() {
    for rule in stateful_rules() {
        for outlier in [1e2, 1e5, 1e15] {
            let (steady, mut spiked) = (vec![0.01; 256], vec![0.01; 256]);
            spiked.iter_mut().step_by(16).for_each(|g| *g = outlier);
            let mut pair = Pair::new(Config::new(rule), 256);
            pair.feed(&[vec![steady.clone(); 5], vec![spiked], vec![steady; 30]].concat());
            let (exact, got) = (pair.f32.weights("w"), pair.q8.weights("w"));
            assert!(
                exact.iter().zip(&got).all(|(exact, got)| (0.25..2.5).contains(&(got / exact))),
                "{rule:?} {outlier}"
            );
            let neighbours = |weights: &[f32]| {
                mean(&weights.chunks(16).flat_map(|block| &block[1..]).copied().collect::<Vec<_>>())
            };
            approx::assert_relative_eq!(neighbours(&got), neighbours(&exact), max_relative = 0.1);
            let kinds = moments(rule).into_iter().zip(pair.q8.state("w").moments);
            for (_, values) in kinds.filter(|(moment, _)| moment.kind == MomentKind::Square) {
                assert!(values.iter().all(|&value| value > 0.0), "{rule:?} {outlier}");
            }
        }
    }
}

#[test]
fn dying_units_do_not_coarsen_the_live_ones() {
    let mut grads = noisy_gradients(256, 1.0);
    grads[10..].iter_mut().flat_map(|grad| grad.iter_mut().step_by(2)).for_each(|g| *g = 0.0);
    let mut pair = Pair::new(Config::new(AdaDelta::default()), 256);
    pair.feed(&grads[..600]);
    assert!(pair.drift(0..256) <= 0.08, "{}", pair.drift(0..256));
}

#[test]
fn gradients_from_1e_minus_15_to_1e15_work() {
    let grads = noisy_gradients(256, 1.0);
    let eps = 1e-16;
    for rule in stateful_rules().chain([Adam { eps, ..Adam::default() }.into()]) {
        for scale in [1e-15, 1e15] {
            let mut pair = Pair::new(Config::new(rule), 256);
            pair.feed(
                &grads[..50]
                    .iter()
                    .map(|grad| grad.iter().map(|g| g.signum() * scale * (1.0 + g.abs())).collect())
                    .collect::<Vec<_>>(),
            );
            let (exact, got) = (pair.f32.weights("w"), pair.q8.weights("w"));
            let peak = exact.iter().fold(0f32, |peak, p| peak.max(p.abs()));
            assert!(
                peak > 0.0
                    && exact.iter().zip(got).all(|(exact, got)| (got - exact).abs() < 0.2 * peak),
                "{rule:?} {scale}"
            );
        }
    }
}

#[test]
fn a_slow_average_follows_its_block_down_and_up() {
    let mut pair = Pair::new(Config::new(Adam { beta1: 0.999, ..Adam::default() }), 2048);
    let sizes: Vec<_> = (0..2048).map(|i| 10f32.powf(-((i % 16) as f32) / 8.0)).collect();
    for (level, steps) in [(1.0, 300), (0.0, 2000), (0.5, 1000)] {
        pair.feed(&vec![sizes.iter().map(|size| level * size).collect(); steps]);
        approx::assert_abs_diff_eq!(pair.ratio(0), 1.0, epsilon = 0.03);
        approx::assert_abs_diff_eq!(pair.ratio(1), 1.0, epsilon = 0.03);
    }
}

#[test]
fn adagrads_sum_grows_without_bias() {
    let mut pair = Pair::new(Config::new(AdaGrad::default()), 2048);
    pair.feed(&noisy_gradients(2048, 0.0));
    approx::assert_abs_diff_eq!(pair.ratio(0), 1.0, epsilon = 0.015);
}

#[test]
fn amsgrads_maximum_stays_in_f32_and_is_less_biased_for_it() {
    let amsgrad = Adam { amsgrad: true, ..Adam::default() };
    let mut coded = Edited::new(amsgrad);
    coded.signature.moments[2] = Moment::new("max_exp_avg_sq", MomentKind::Square);
    let [own, coded] = [Edited::new(amsgrad), coded].map(|rule| {
        let mut pair = Pair::new(Config::new(rule), 2048);
        pair.feed(&noisy_gradients(2048, 0.0));
        approx::assert_abs_diff_eq!(pair.ratio(1), 1.0, epsilon = 0.015);
        (pair.q8.optimizer.state_bytes_per_param(), pair.ratio(2))
    });
    println!("bytes, and bias of the maximum: {own:.3?}; in 8 bits: {coded:.3?}");
    assert!(own.0 == 6.25 && own.1 < coded.1);
}
