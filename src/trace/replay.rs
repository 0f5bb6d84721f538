//! Judges a trace's run on the GPU.

use safetensors::tensor::TensorView;

use super::recording::Trace;
use crate::checkpoint::arrays::file_dtype;
use crate::gpu::handle::Gpu;
use crate::spec::dtype::Dtype;
use crate::spec::error::{Error, Result};
use crate::spec::options::StateFormat;
use crate::spec::reference::rows::{gather, weights_row};
use crate::spec::report::Report;
use crate::spec::rules::any::AnyRule;
use crate::verify::findings::{Findings, share};

/// A trace's run on the GPU.
#[derive(Debug)]
#[non_exhaustive]
pub struct Replay {
    /// Whether the run agrees with the trace.
    pub passed: bool,
    /// The outcome for each tensor, by name.
    pub tensors: Vec<ReplayedTensor>,
    /// The closer look that a run gets if it drifted, and may rightly do so.
    pub stepwise: Option<Stepwise>,
    /// The last step's report.
    pub report: Report,
}

/// One tensor at the end of a [`Replay`].
#[derive(Debug)]
#[non_exhaustive]
pub struct ReplayedTensor {
    /// Its name in the trace.
    pub name: String,
    /// Its final weights.
    pub weights: Vec<f32>,
    /// The worst error, as a share of the tolerance.
    pub error: f64,
    /// The L2 error of the weights' movement, relative to the expected movement.
    pub drift: f64,
    /// Whether the trace has `expect` for it. If not, the f64 reference's run stands in.
    pub expected_by_trace: bool,
    dtype: Dtype,
    shape: Vec<usize>,
}

/// A step-by-step check, for runs that may rightly drift from f64: Yogi, Lion, bf16 and `q8`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Stepwise {
    /// The worst error of the f64 reference's run against the trace, as a share of the tolerance.
    pub reference_error: f64,
    /// Each GPU step against one reference step from the GPU's own state.
    pub findings: Findings,
}

impl Trace {
    /// Runs the trace. `progress` is called for each step; a run that drifts is run again to be audited.
    pub async fn replay(&self, gpu: &Gpu, mut progress: impl FnMut(u32)) -> Result<Replay> {
        let (weights, report) = self.run(gpu, None, &mut progress).await?;
        let complete = self.tensors.iter().all(|tensor| tensor.expect.is_some());
        let mut reference = if complete { None } else { Some(self.run_reference()?) };
        let tensors =
            self.tensors.iter().zip(weights).enumerate().map(|(index, (tensor, weights))| {
                let expect = tensor.expect.as_ref().or(reference.as_ref().map(|run| &run[index]));
                let (error, drift) =
                    self.score(index, &weights, expect.expect("one or the other is there"));
                let (name, shape) = (
                    tensor.name.clone(),
                    tensor.final_shape.dims().iter().map(|&dim| dim as usize).collect(),
                );
                let expected_by_trace = tensor.expect.is_some();
                ReplayedTensor {
                    name,
                    weights,
                    error,
                    drift,
                    expected_by_trace,
                    dtype: tensor.start.dtype,
                    shape,
                }
            });
        let tensors: Vec<_> = tensors.collect();
        let passed = tensors.iter().all(|tensor| tensor.error <= 1.0);
        if passed || !self.may_drift() {
            return Ok(Replay { passed, tensors, stepwise: None, report });
        }

        let reference = reference.take().map_or_else(|| self.run_reference(), Ok)?;
        let errors = self.tensors.iter().zip(&reference).enumerate().filter_map(
            |(index, (tensor, weights))| {
                Some(self.score(index, weights, tensor.expect.as_ref()?).0)
            },
        );
        let reference_error = errors.fold(0.0, f64::max);
        let mut findings = Findings::default();
        self.run(gpu, Some(&mut findings), &mut progress).await?;
        let finite = tensors.iter().enumerate().all(|(index, tensor)| {
            tensor
                .weights
                .iter()
                .zip(self.start(index))
                .all(|(&p, start)| p.is_finite() || p == start)
        });
        let passed = finite && reference_error <= 1.0 && findings.passed();
        Ok(Replay {
            passed,
            tensors,
            stepwise: Some(Stepwise { reference_error, findings }),
            report,
        })
    }

    fn may_drift(&self) -> bool {
        self.config
            .groups
            .iter()
            .any(|group| matches!(group.rule, AnyRule::Yogi(_) | AnyRule::Lion(_)))
            || self.config.options.state != StateFormat::F32
            || self.tensors.iter().any(|tensor| tensor.start.dtype != Dtype::F32)
    }

    /// A tensor's starting weights, in the rows that it ends with.
    fn start(&self, tensor: usize) -> Vec<f32> {
        let remaps = self.events.values().filter_map(|events| events.remaps.get(&tensor));
        let columns = self.tensors[tensor].final_shape.columns() as usize;
        remaps.fold(self.tensors[tensor].start.values.clone(), |old, sources| {
            gather(&old, columns, sources.iter().map(|&source| weights_row(source)), &[0.0])
        })
    }

    /// A tensor's worst error and its drift.
    fn score<T: Copy + Into<f64>>(&self, tensor: usize, got: &[T], expect: &[f64]) -> (f64, f64) {
        let triples = self.start(tensor).into_iter().zip(expect).zip(got);
        let triples = triples.map(|((start, &expect), &got)| [start.into(), expect, got.into()]);
        // An infinite weight, such as one of an attention mask, passes only by staying what it was.
        let stays_infinite =
            |[start, expect, got]: &[f64; 3]| start.is_infinite() && [start; 2] == [expect, got];
        let triples: Vec<_> = triples.filter(|triple| !stays_infinite(triple)).collect();
        let mean_moved =
            triples.iter().map(|[start, expect, _]| (expect - start).abs()).sum::<f64>()
                / triples.len() as f64;
        let (mut worst, mut missed, mut travelled) = (0f64, 0.0, 0.0);
        for [start, expect, got] in triples {
            let (miss, moved) = ((got - expect).abs(), (expect - start).abs());
            let rounding =
                f64::from(self.steps) * f64::from(f32::EPSILON) * start.abs().max(expect.abs());
            worst = worst.max(share(miss, rounding + 2e-5 * (moved + mean_moved)));
            (missed, travelled) = (missed + miss * miss, travelled + moved * moved);
        }
        (worst, share(missed, travelled).sqrt())
    }
}

impl Replay {
    /// The final weights, as the `param.NAME` tensors of a safetensors file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let data: Vec<_> =
            self.tensors.iter().map(|tensor| tensor.dtype.encode(&tensor.weights)).collect();
        let views = self.tensors.iter().zip(&data).map(|(tensor, data)| {
            let view = TensorView::new(file_dtype(tensor.dtype), tensor.shape.clone(), data)?;
            Ok((format!("param.{}", tensor.name), view))
        });
        let views = views.collect::<Result<Vec<_>, _>>();
        let bytes = views.and_then(|views| safetensors::serialize(views, None));
        bytes.map_err(|error| Error::file("the final weights".as_ref(), error))
    }
}
