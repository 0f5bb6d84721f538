//! A tiny regression model, and a `Learner` run of it.

use std::path::Path;

use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::module::{Module, Param};
use burn::nn::Linear;
use burn::optim::lr_scheduler::exponential::ExponentialLrSchedulerConfig;
use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLrScheduler;
use burn::tensor::{Device, Tensor, TensorData};
use burn::train::metric::LossMetric;
use burn::train::{
    InferenceStep, LearnerModel, RegressionOutput, SupervisedTraining, TrainOutput, TrainStep,
};

const WIDTH: usize = 4;
const BATCH: usize = 4;
/// With two batches for each step, the last step of an epoch has only one.
const BATCHES: usize = 5;
pub const STEPS_AN_EPOCH: u32 = 3;

/// Values that follow no simple pattern, and need no seed.
pub fn wave<const D: usize>(phase: usize, shape: [usize; D], device: &Device) -> Tensor<D> {
    let values = (0..shape.iter().product()).map(|i: usize| ((i * i + phase) as f32).sin() * 0.5);
    Tensor::from_data(TensorData::new(values.collect(), shape), device)
}

#[derive(Module, Debug)]
pub struct Mlp {
    pub hidden: Linear,
    pub head: Linear,
}

impl Mlp {
    pub fn new(device: &Device) -> Self {
        let [hidden, head] = [1, 2].map(|phase| Linear {
            weight: Param::from_tensor(wave(phase, [WIDTH; 2], device)),
            bias: Some(Param::from_tensor(wave(phase, [WIDTH], device))),
        });
        Self { hidden, head }
    }

    /// Both layers have one weight.
    pub fn tied(device: &Device) -> Self {
        let mut model = Self::new(device);
        model.head.weight = model.hidden.weight.clone();
        model
    }
}

impl InferenceStep for Mlp {
    type Input = Tensor<2>;
    type Output = RegressionOutput;

    fn step(&self, input: Tensor<2>) -> RegressionOutput {
        let output = self.head.forward(self.hidden.forward(input.clone()).tanh());
        let loss = (output.clone() - input.clone()).square().mean();
        RegressionOutput::new(loss, output, input)
    }
}

impl TrainStep for Mlp {
    type Input = Tensor<2>;
    type Output = RegressionOutput;

    fn step(&self, input: Tensor<2>) -> TrainOutput<RegressionOutput> {
        let output = InferenceStep::step(self, input);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

pub fn batch(index: usize, device: &Device) -> Tensor<2> {
    wave(10 + index, [BATCH, WIDTH], device)
}

/// Each item of the data set stands for a whole batch.
struct Batches;

impl Batcher<usize, Tensor<2>> for Batches {
    fn batch(&self, items: Vec<usize>, device: &Device) -> Tensor<2> {
        batch(items[0], device)
    }
}

pub fn scheduler() -> ModuleLrScheduler {
    ExponentialLrSchedulerConfig::new(0.02, 0.9).init().unwrap()
}

/// With gradient accumulation, a metric and checkpoints.
pub fn training<M>(directory: impl AsRef<Path>, epochs: usize) -> SupervisedTraining<M>
where
    M: LearnerModel
        + TrainStep<Input = Tensor<2>, Output = RegressionOutput>
        + InferenceStep<Input = Tensor<2>, Output = RegressionOutput>,
{
    let loader = |batches| {
        DataLoaderBuilder::new(Batches)
            .batch_size(1)
            .build(InMemDataset::new(Vec::from_iter(0..batches)))
    };
    SupervisedTraining::new(directory, loader(BATCHES), loader(1))
        .with_application_logger(None)
        .metrics((LossMetric::new(),))
        .grads_accumulation(2)
        .with_default_checkpointers()
        .num_epochs(epochs)
}
