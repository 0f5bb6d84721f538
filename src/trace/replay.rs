//! Runs a trace on the GPU, and judges the result.

use std::collections::{BTreeSet, HashMap};

use safetensors::tensor::TensorView;

use super::parse::file_dtype;
use super::{Tensor, Trace, Values};
use crate::verify::{Findings, audit_step, share};
use crate::{AnyRule, Dtype, Error, Gpu, Param, Reference, Report, Result, StateFormat};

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

/// Yogi's sign and lossy formats drift from an f64 run with no step being wrong.
#[derive(Debug)]
#[non_exhaustive]
pub struct Stepwise {
    /// The worst error of the f64 reference's run against the trace, as a share of the tolerance.
    pub reference_error: f64,
    /// Each GPU step against one reference step from the GPU's own state.
    pub findings: Findings,
}

impl Trace {
    /// Runs the trace. `progress` hears of each step; a run that drifts is run again to be audited.
    pub async fn replay(&self, gpu: &Gpu, mut progress: impl FnMut(u32)) -> Result<Replay> {
        let (weights, report) = self.run(gpu, None, &mut progress).await?;
        let complete = self.tensors.iter().all(|tensor| tensor.expect.is_some());
        let mut reference = if complete { None } else { Some(self.run_reference()?) };
        let tensors =
            self.tensors.iter().zip(weights).enumerate().map(|(index, (tensor, weights))| {
                let expect = tensor.expect.as_ref().or(reference.as_ref().map(|run| &run[index]));
                let (error, drift) =
                    self.score(tensor, &weights, expect.expect("one or the other is there"));
                let (name, shape) = (tensor.name.clone(), tensor.shape.clone());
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
        let errors = self.tensors.iter().zip(&reference).filter_map(|(tensor, weights)| {
            Some(self.score(tensor, weights, tensor.expect.as_ref()?).0)
        });
        let reference_error = errors.fold(0.0, f64::max);
        let mut findings = Findings::default();
        self.run(gpu, Some(&mut findings), &mut progress).await?;
        let finite = tensors.iter().all(|tensor| tensor.weights.iter().all(|p| p.is_finite()));
        let passed = finite && reference_error <= 1.0 && findings.passed();
        Ok(Replay {
            passed,
            tensors,
            stepwise: Some(Stepwise { reference_error, findings }),
            report,
        })
    }

    fn may_drift(&self) -> bool {
        matches!(self.config.groups[0].rule, AnyRule::Yogi(_))
            || self.config.options.state != StateFormat::F32
            || self.tensors.iter().any(|tensor| tensor.start.dtype != Dtype::F32)
    }

    /// A tensor's worst error and its drift.
    fn score<T: Copy + Into<f64>>(&self, tensor: &Tensor, got: &[T], expect: &[f64]) -> (f64, f64) {
        let pairs = || tensor.start.values.iter().map(|&start| f64::from(start)).zip(expect);
        let mean_moved =
            pairs().map(|(start, expect)| (expect - start).abs()).sum::<f64>() / got.len() as f64;
        let (mut worst, mut missed, mut travelled) = (0f64, 0.0, 0.0);
        for ((start, &expect), &got) in pairs().zip(got) {
            let (miss, moved) = ((got.into() - expect).abs(), (expect - start).abs());
            let rounding =
                f64::from(self.steps) * f64::from(f32::EPSILON) * start.abs().max(expect.abs());
            worst = worst.max(share(miss, rounding + 2e-5 * (moved + mean_moved)));
            (missed, travelled) = (missed + miss * miss, travelled + moved * moved);
        }
        (worst, share(missed, travelled).sqrt())
    }

    /// The final weights and report. With `findings`, each step is audited.
    async fn run(
        &self,
        gpu: &Gpu,
        mut findings: Option<&mut Findings>,
        progress: &mut impl FnMut(u32),
    ) -> Result<(Vec<Vec<f32>>, Report)> {
        let mut optimizer = self.config.clone().build(&gpu.device, &gpu.queue)?;
        let len = |tensor: usize| self.config.tensors[tensor].len;
        let weights = gpu
            .alloc_packed(self.tensors.iter().enumerate().map(|(i, t)| (t.start.dtype, len(i))))?;
        gpu.write_all(weights.iter().zip(self.tensors.iter().map(|tensor| &tensor.start.values)))
            .await?;
        // A tensor's gradient may change its type between steps.
        let kinds: BTreeSet<_> =
            self.grads.values().flatten().map(|(tensor, grad)| (*tensor, grad.dtype)).collect();
        let views = gpu.alloc_packed(kinds.iter().map(|&(tensor, dtype)| (dtype, len(tensor))))?;
        let views: HashMap<_, _> = kinds.into_iter().zip(views).collect();

        for (&step, grads) in &self.grads {
            let param = |(tensor, grad): &(usize, Values)| {
                let view = views[&(*tensor, grad.dtype)].clone();
                Param::new(&self.tensors[*tensor].name, weights[*tensor].clone(), view)
            };
            let params: Vec<_> = grads.iter().map(param).collect();
            gpu.write_all(
                params.iter().map(Param::grad).zip(grads.iter().map(|(_, grad)| &grad.values)),
            )
            .await?;
            optimizer.set_lr(self.lr(step))?;
            match &mut findings {
                Some(findings) => findings.merge(audit_step(&mut optimizer, &params).await?),
                None => _ = optimizer.step(&optimizer.bind(params)?)?,
            }
            progress(step);
        }
        Ok((gpu.read_all(&weights).await?, optimizer.report().await?))
    }

    fn run_reference(&self) -> Result<Vec<Vec<f64>>> {
        let mut reference = Reference::new(self.config.clone())?;
        for tensor in &self.tensors {
            reference.set_weights(&tensor.name, &tensor.start.values)?;
        }
        for (&step, grads) in &self.grads {
            reference.groups_mut()[0].lr = self.lr(step);
            reference.step(
                grads.iter().map(|(tensor, grad)| (&*self.tensors[*tensor].name, &*grad.values)),
            )?;
        }
        self.tensors.iter().map(|tensor| reference.weights(&tensor.name)).collect()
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
