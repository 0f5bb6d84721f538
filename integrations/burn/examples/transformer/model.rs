//! A small character-level transformer, and its training loop.

use std::time::{Duration, Instant};

use burn::module::Module;
use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::GradientsParams;
use burn::tensor::{Device, Int, Tensor, TensorData};

const WIDTH: usize = 32;
const CONTEXT: usize = 16;
const BATCH: usize = 8;
const EVALUATED_BATCHES: usize = 16;

#[derive(Module, Debug)]
pub struct Transformer {
    symbols: Embedding,
    positions: Embedding,
    layers: TransformerEncoder,
    head: Linear,
}

/// A text as indices into its own alphabet.
pub struct Corpus {
    symbols: Vec<i32>,
    alphabet: usize,
}

impl Corpus {
    /// `None` if the text is too short for one example.
    pub fn new(text: &str) -> Option<Self> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let alphabet: Vec<_> =
            std::collections::BTreeSet::from_iter(text.chars()).into_iter().collect();
        let symbols: Vec<_> =
            text.chars().map(|c| alphabet.partition_point(|&other| other < c) as i32).collect();
        (symbols.len() > CONTEXT).then_some(Self { symbols, alphabet: alphabet.len() })
    }

    /// Runs of the text from places that a prime stride spreads over it, moved on by `shift` symbols.
    fn batch(&self, batch: usize, shift: usize, device: &Device) -> Tensor<2, Int> {
        let starts =
            (0..BATCH).map(|row| (batch * BATCH + row) * 7919 % (self.symbols.len() - CONTEXT));
        let rows = starts.flat_map(|start| &self.symbols[start + shift..][..CONTEXT]);
        Tensor::from_data(TensorData::new(rows.copied().collect(), [BATCH, CONTEXT]), device)
    }
}

impl Transformer {
    pub fn new(corpus: &Corpus, seed: u64, device: &Device) -> Self {
        device.seed(seed);
        Self {
            symbols: EmbeddingConfig::new(corpus.alphabet, WIDTH).init(device),
            positions: EmbeddingConfig::new(CONTEXT, WIDTH).init(device),
            layers: TransformerEncoderConfig::new(WIDTH, 2 * WIDTH, 2, 2)
                .with_dropout(0.0)
                .with_norm_first(true)
                .init(device),
            head: LinearConfig::new(WIDTH, corpus.alphabet).init(device),
        }
    }

    fn loss(&self, corpus: &Corpus, batch: usize, device: &Device) -> Tensor<1> {
        let embedded = self.symbols.forward(corpus.batch(batch, 0, device))
            + self.positions.weight.val().unsqueeze();
        let input = TransformerEncoderInput::new(embedded)
            .mask_attn(generate_autoregressive_mask(BATCH, CONTEXT, device));
        let logits = self.head.forward(self.layers.forward(input)).flatten(0, 1);
        CrossEntropyLossConfig::new()
            .init(device)
            .forward(logits, corpus.batch(batch, 1, device).flatten(0, 1))
    }
}

pub struct Outcome {
    /// Of each step's batch.
    pub losses: Vec<f32>,
    /// Of the trained model, over a fixed sample of the text.
    pub final_loss: f32,
    /// The median, from the call to the GPU's completion.
    pub step_time: Duration,
}

/// `step` gets a rate that falls from `lr` to zero.
pub fn train(
    mut model: Transformer,
    corpus: &Corpus,
    device: &Device,
    (steps, lr): (usize, f64),
    mut step: impl FnMut(f64, Transformer, GradientsParams) -> Transformer,
) -> Outcome {
    let (mut losses, mut times) = (Vec::new(), Vec::new());
    for batch in 0..steps {
        let loss = model.loss(corpus, batch, device);
        let grads = GradientsParams::from_grads(loss.backward(), &model);
        losses.push(loss.into_scalar());
        // These two waits are only there to time the step.
        device.sync().expect("a live device");
        let start = Instant::now();
        model = step(lr * (steps - batch) as f64 / steps as f64, model, grads);
        device.sync().expect("a live device");
        times.push(start.elapsed());
    }
    let sample =
        (0..EVALUATED_BATCHES).map(|batch| model.loss(corpus, batch, device).into_scalar::<f32>());
    let final_loss = sample.sum::<f32>() / EVALUATED_BATCHES as f32;
    Outcome { losses, final_loss, step_time: *times.select_nth_unstable(steps / 2).1 }
}
