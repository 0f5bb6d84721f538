//! Steps agree with Burn's, whatever Burn does with the memory.

use burn::module::{Module, Param, ParamGroup};
use burn::nn::attention::{MhaInput, MultiHeadAttention, MultiHeadAttentionConfig};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{Embedding, EmbeddingConfig};
use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLrScheduler;
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::{Device, Int, Tensor};
use wgpu_optim::{Adam, Blocking, Checkpoint, Config, Sgd};
use wgpu_optim_burn::{Copies, FusedOptimizer, parameters};

use crate::{largest_gap, shared, values};

#[derive(Module, Debug)]
struct Mixed {
    embedding: Embedding,
    conv: Conv2d,
    attention: MultiHeadAttention,
    tied: Param<Tensor<2>>,
}

impl Mixed {
    fn new(device: &Device) -> Self {
        device.seed(1);
        let embedding = EmbeddingConfig::new(11, 6).init(device);
        let tied = embedding.weight.clone();
        let (conv, attention) = (
            Conv2dConfig::new([2, 3], [2, 3]).init(device),
            MultiHeadAttentionConfig::new(4, 2).with_dropout(0.0).init(device),
        );
        let module = Self { embedding, conv, attention, tied };
        // Burn initialises lazily, and the seed is for now.
        values(&module);
        module
    }

    fn grads(&self, step: i64, device: &Device) -> GradientsParams {
        let tokens = (Tensor::<1, Int>::arange(step..step + 12, device) * 7)
            .remainder_scalar(11)
            .reshape([2, 6]);
        let features = self
            .conv
            .forward(self.embedding.forward(tokens).reshape([2, 2, 3, 6]))
            .reshape([2, 6, 4]);
        let mixed = self.attention.forward(MhaInput::self_attn(features)).context.reshape([8, 6]);
        let loss = (mixed.matmul(self.tied.val().transpose()) - 1.0).square().mean();
        GradientsParams::from_grads(loss.backward(), self)
    }
}

#[test]
fn adam_follows_burns_for_fifty_steps() {
    let shared = shared();
    let (mut theirs, mut ours) = (Mixed::new(&shared.device), Mixed::new(&shared.device));
    let start = values(&ours);
    let mut burn = AdamConfig::new().init();
    let mut fused = shared.fused(Config::new(Adam { eps: 1e-5, ..Adam::default() }), &ours);
    for step in 0..50 {
        let grads = theirs.grads(step, &shared.device);
        // Burn's optimizer steps a tied weight in its first place only, so tie it again.
        theirs = burn.step(1e-3, theirs, grads);
        theirs.tied = theirs.embedding.weight.clone();
        let grads = ours.grads(step, &shared.device);
        ours = fused.step(1e-3, ours, grads);
        assert!(fused.copies().weights == 0 && fused.copies().grads > 0, "step {step}");
    }
    let (theirs, got) = (values(&theirs), values(&ours));
    println!("moved {:e}, apart {:e}", largest_gap(&got, &start), largest_gap(&got, &theirs));
    assert!(largest_gap(&got, &start) > 0.03 && largest_gap(&got, &theirs) < 2e-5);
    assert_eq!(values(&ours.tied), values(&ours.embedding));
}

#[test]
fn a_saved_run_resumes_to_the_same_bits() {
    let shared = shared();
    let train =
        |optimizer: &mut FusedOptimizer<Adam>, module: Mixed, steps: std::ops::Range<i64>| {
            steps.fold(module, |module, step| {
                let grads = module.grads(step, &shared.device);
                optimizer.step(0.01, module, grads)
            })
        };
    let module = Mixed::new(&shared.device);
    let mut optimizer = shared.fused(Config::new(Adam::default()).clip_norm(1.0), &module);
    let halfway = train(&mut optimizer, module, 0..3);
    let file = tempfile::NamedTempFile::new().unwrap();
    optimizer.inner().save(&file).block_on().unwrap();
    let mut resumed = Mixed::new(&shared.device).load_record(halfway.clone().into_record());
    // Burn loads each place as a leaf of its own, and its backward pass would then split the gradient.
    resumed.tied = resumed.embedding.weight.clone();
    let unbroken = train(&mut optimizer, halfway, 3..6);

    let loaded = Checkpoint::open(&file).unwrap().load(
        parameters(&resumed),
        &shared.gpu.device,
        &shared.gpu.queue,
    );
    assert_eq!(
        values(&train(&mut loaded.block_on().unwrap().into(), resumed, 3..6)),
        values(&unbroken)
    );
}

#[derive(Module, Debug)]
struct Pair {
    a: Param<Tensor<2>>,
    b: Param<Tensor<2>>,
}

/// Six elements, so that sizes are not multiples of 16 bytes.
fn ramp(device: &Device) -> Tensor<2> {
    Tensor::from_floats([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], device)
}

impl Pair {
    fn zeros(device: &Device) -> Self {
        let [a, b] = [(); 2].map(|()| Param::from_tensor(Tensor::zeros([2, 3], device)));
        Self { a, b }
    }

    fn grads(&self, given: [Option<Tensor<2>>; 2]) -> GradientsParams {
        let mut grads = GradientsParams::new();
        for (param, grad) in [&self.a, &self.b].into_iter().zip(given) {
            grad.into_iter().for_each(|grad| grads.register(param.id, grad.inner()));
        }
        grads
    }
}

/// Each weight gains `lr` times its gradient.
fn ascent() -> Config<Sgd> {
    Config::new(Sgd::default()).maximize()
}

fn step(optimizer: &mut FusedOptimizer<Sgd>, pair: Pair, given: [Option<Tensor<2>>; 2]) -> Pair {
    let grads = pair.grads(given);
    optimizer.step(1.0, pair, grads)
}

const RAMP: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

#[test]
fn strides_of_gradients_and_weights_are_made_to_agree() {
    let shared = shared();
    let permuted = || {
        Tensor::<2>::from_floats([[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]], &shared.device).transpose()
    };
    let pair = Pair { b: Param::from_tensor(permuted()), ..Pair::zeros(&shared.device) };
    let mut optimizer = shared.fused(ascent(), &pair);
    let pair = step(&mut optimizer, pair, [Some(permuted()), Some(ramp(&shared.device))]);
    assert_eq!(optimizer.copies(), Copies { weights: 1, grads: 1 });
    assert_eq!(values(&pair), [RAMP, RAMP.map(|x| 2.0 * x)].concat());
}

#[test]
fn two_gradients_can_be_one_range_and_are_never_written() {
    let shared = shared();
    for config in [ascent(), ascent().zero_grads()] {
        let (pair, grad) = (Pair::zeros(&shared.device), ramp(&shared.device));
        let grads = pair.grads([Some(grad.clone()), Some(grad.clone())]);
        match shared.fused(config.clone(), &pair).try_step(1.0, pair, grads) {
            Ok(pair) => assert_eq!(values(&pair), [RAMP, RAMP].concat()),
            Err(refused) => {
                assert!(config.zeroes_grads() && refused.error.to_string().contains("zero_grads"))
            }
        }
        assert!(grad.into_data().iter::<f32>().eq(RAMP));
    }
}

#[test]
fn a_clone_keeps_its_values_and_a_steady_step_copies_nothing() {
    let shared = shared();
    let pair = Pair::zeros(&shared.device);
    let mut optimizer = shared.fused(ascent(), &pair);
    let both = || [(); 2].map(|()| Some(ramp(&shared.device)));
    let (clone, view) = (pair.a.val(), pair.b.val().transpose());
    let pair = step(&mut optimizer, pair, both());
    assert_eq!(optimizer.copies(), Copies { weights: 2, grads: 0 });
    let pair = step(&mut optimizer, pair, both());
    assert_eq!(optimizer.copies(), Copies::default());
    assert!([clone, view].into_iter().all(|old| old.into_data().iter::<f32>().eq([0.0; 6])));
    assert_eq!(values(&pair), RAMP.map(|x| 2.0 * x).repeat(2));
}

#[test]
fn lazy_work_runs_in_order_and_memory_may_be_cleaned_up() {
    let shared = shared();
    let mut pair = Pair::zeros(&shared.device);
    let mut optimizer = shared.fused(ascent(), &pair);
    let mut seen = Vec::new();
    for _ in 0..5 {
        let clutter: Vec<_> = (0..50).map(|_| ramp(&shared.device)).collect();
        // Nothing reads this, or the gradient, before the step.
        seen.push(pair.a.val().inner() * 1.0);
        pair = step(
            &mut optimizer,
            pair,
            [Some(ramp(&shared.device) * 3.0 - ramp(&shared.device) * 2.0), None],
        );
        drop(clutter);
        shared.device.memory_cleanup();
    }
    for (steps, before) in seen.into_iter().enumerate() {
        assert!(before.into_data().iter::<f32>().eq(RAMP.map(|x| steps as f32 * x)));
    }
    assert_eq!(values(&pair), [RAMP.map(|x| 5.0 * x), [0.0; 6]].concat());
    assert_eq!(optimizer.inner().read_state("b").block_on().unwrap().step, 0);
}

#[test]
fn a_schedulers_groups_map_to_ours() {
    let shared = shared();
    let mut scheduler = ModuleLrScheduler::new(1.0).with_group(ParamGroup::from_path("b"), 0.5);
    let pair = Pair::zeros(&shared.device);
    let grads = |pair: &Pair| pair.grads([(); 2].map(|()| Some(ramp(&shared.device))));

    let given = grads(&pair);
    let refused =
        shared.fused(ascent(), &pair).try_step(scheduler.step(), pair, given).unwrap_err();
    assert!(refused.error.to_string().contains("`b`") && values(&refused.module) == [0.0; 12]);

    let config = ascent().tensor("a", 6).group(Sgd::default()).maximize().tensor("b", 6);
    let mut optimizer =
        FusedOptimizer::from(config.build(&shared.gpu.device, &shared.gpu.queue).unwrap());
    let given = grads(&refused.module);
    assert_eq!(
        values(&optimizer.step(scheduler.step(), refused.module, given)),
        [RAMP, RAMP.map(|x| 0.5 * x)].concat()
    );
}

#[test]
fn one_rate_does_not_replace_the_several_that_groups_were_built_with() {
    let shared = shared();
    let (device, queue) = (&shared.gpu.device, &shared.gpu.queue);
    let grads = |pair: &Pair| pair.grads([(); 2].map(|()| Some(ramp(&shared.device))));
    let config = ascent().lr(1.0).tensor("a", 6).group(Sgd::default()).maximize().lr(0.5);
    let mut optimizer = FusedOptimizer::from(config.tensor("b", 6).build(device, queue).unwrap());
    let pair = Pair::zeros(&shared.device);
    let given = pair.grads([Some(ramp(&shared.device)), None]);
    let refused = optimizer.try_step(1.0, pair, given).unwrap_err();
    assert!(refused.to_string().contains("[1.0, 0.5]") && values(&refused.module) == [0.0; 12]);

    let mut scheduler = ModuleLrScheduler::new(1.0).with_group(ParamGroup::from_path("b"), 0.5);
    let given = grads(&refused.module);
    let pair = optimizer.step(scheduler.step(), refused.module, given);

    let saved = Checkpoint::from_bytes(optimizer.inner().to_bytes().block_on().unwrap()).unwrap();
    let loaded = saved.load::<Sgd>(parameters(&pair), device, queue).block_on().unwrap();
    let given = grads(&pair);
    let pair = FusedOptimizer::from(loaded).try_step(1.0, pair, given).unwrap_err().module;

    // Two schedules may meet later.
    let given = grads(&pair);
    let pair = optimizer.step(1.0, pair, given);
    assert_eq!(values(&pair), [RAMP.map(|x| 2.0 * x), RAMP.map(|x| 1.5 * x)].concat());
}

#[test]
fn the_factor_of_another_schedule_does_not_multiply_the_rate() {
    let shared = shared();
    let pair = Pair::zeros(&shared.device);
    let grads = pair.grads([(); 2].map(|()| Some(ramp(&shared.device))));
    let pair = shared.fused(ascent().lr_factor(0.0), &pair).step(1.0, pair, grads);
    assert_eq!(values(&pair), [RAMP; 2].concat());
}

#[test]
fn a_frozen_clone_is_not_a_tie() {
    let shared = shared();
    let a = Param::from_tensor(ramp(&shared.device));
    let mut pair = Pair { b: a.clone().set_require_grad(false), a };
    let mut optimizer = shared.fused(ascent(), &pair);
    for _ in 0..2 {
        let grads =
            GradientsParams::from_grads((pair.a.val() * pair.b.val()).sum().backward(), &pair);
        pair = optimizer.step(1.0, pair, grads);
    }
    assert_eq!(values(&pair), [RAMP.map(|x| 3.0 * x), RAMP].concat());
}

#[test]
fn a_refused_step_loses_nothing() {
    let shared = shared();
    let pair = Pair::zeros(&shared.device);
    let mut optimizer = shared.fused(ascent(), &pair);
    let grads = pair.grads([Some(ramp(&shared.device)), None]);
    let refused = optimizer.try_step(f64::NAN, pair, grads).unwrap_err();
    assert_eq!(values(&refused.module), [0.0; 12]);
    optimizer.inner().save(tempfile::NamedTempFile::new().unwrap()).block_on().unwrap();

    let a = Param::from_tensor(ramp(&shared.device));
    let pair = Pair { b: a.clone().map(Tensor::transpose), a };
    let (before, grads) = (values(&pair), pair.grads([Some(ramp(&shared.device)), None]));
    let refused = optimizer.try_step(1.0, pair, grads).unwrap_err();
    assert!(
        refused.error.to_string().contains("another shape") && values(&refused.module) == before
    );
}

#[test]
fn a_gradient_of_another_shape_is_refused_and_the_rest_are_not_stepped() {
    let shared = shared();
    let mut pair = Pair::zeros(&shared.device);
    let mut optimizer = shared.fused(ascent(), &pair);
    let grads = pair.grads([Some(ramp(&shared.device)), Some(ramp(&shared.device).transpose())]);
    let refused = optimizer.try_step(1.0, pair, grads).unwrap_err();
    assert!(refused.error.to_string().contains("`b`") && values(&refused.module) == [0.0; 12]);

    pair = step(&mut optimizer, refused.module, [None, None]);
    pair = step(&mut optimizer, pair, [None, Some(ramp(&shared.device))]);
    assert_eq!(values(&pair), [[0.0; 6], RAMP].concat());
    assert!(pair.a.is_require_grad() && pair.b.is_require_grad());
}

#[test]
fn a_graph_that_outlives_a_step_keeps_the_old_weights() {
    let shared = shared();
    let [a, b] = [(); 2].map(|()| Param::from_tensor(ramp(&shared.device)));
    let (pair, input) = (Pair { a, b }, ramp(&shared.device).require_grad());
    let mut optimizer = shared.fused(ascent(), &pair);
    let loss = (pair.a.val() * input.clone()).sum();
    let pair = step(&mut optimizer, pair, [(); 2].map(|()| Some(ramp(&shared.device))));
    assert_eq!(optimizer.copies(), Copies { weights: 1, grads: 0 });
    assert!(input.grad(&loss.backward()).unwrap().into_data().iter::<f32>().eq(RAMP));
    assert_eq!(values(&pair), RAMP.map(|x| 2.0 * x).repeat(2));
}

#[test]
fn a_module_can_be_stepped_on_another_thread() {
    let shared = shared();
    let (pair, device) = (Pair::zeros(&shared.device), &shared.device);
    let mut optimizer = shared.fused(ascent(), &pair);
    let both = || [(); 2].map(|()| Some(ramp(device)));
    let clone = pair.a.val();
    let pair = std::thread::scope(|scope| {
        scope.spawn(|| step(&mut optimizer, pair, both())).join().unwrap()
    });
    assert_eq!(values(&step(&mut optimizer, pair, both())), RAMP.map(|x| 2.0 * x).repeat(2));
    assert!(clone.into_data().iter::<f32>().eq([0.0; 6]));
}
