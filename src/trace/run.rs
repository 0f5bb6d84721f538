//! Runs a trace's steps, on the GPU or in the reference.

use super::recording::{Events, Trace};
use crate::gpu::handle::Gpu;
use crate::gpu::transfer::write_views;
use crate::gpu::view::{Param, View};
use crate::spec::dtype::Dtype;
use crate::spec::error::Result;
use crate::spec::reference::optimizer::Reference;
use crate::spec::reference::rows::Rows;
use crate::spec::report::Report;
use crate::verify::audit::audit_step;
use crate::verify::findings::Findings;
use crate::verify::remap::{audit_remap, remap};

impl Trace {
    /// The final weights and report. With `findings`, each step is audited.
    pub(super) async fn run(
        &self,
        gpu: &Gpu,
        mut findings: Option<&mut Findings>,
        progress: &mut impl FnMut(u32),
    ) -> Result<(Vec<Vec<f32>>, Report)> {
        let mut optimizer = self.config.clone().build_on(gpu)?;
        let starts = || self.tensors.iter().map(|tensor| &tensor.start);
        let mut weights =
            gpu.alloc_packed(starts().map(|start| (start.dtype, start.values.len() as u64)))?;
        gpu.write_all(weights.iter().zip(starts().map(|start| &start.values))).await?;
        for (&step, events) in &self.events {
            for (&tensor, sources) in &events.remaps {
                let (name, old) = (&self.tensors[tensor].name, &weights[tensor]);
                weights[tensor] = match &mut findings {
                    Some(findings) => {
                        let (found, new) = audit_remap(&mut optimizer, name, old, sources).await?;
                        findings.merge(found);
                        new
                    }
                    None => remap(&mut optimizer, name, old, sources).await?,
                };
            }
            let params = self.upload(gpu, events, &weights).await?;
            self.schedule(step, optimizer.groups_mut());
            match &mut findings {
                Some(findings) => findings.merge(audit_step(&mut optimizer, &params).await?),
                None => _ = optimizer.step(&optimizer.bind(params)?)?,
            }
            progress(step);
        }
        Ok((gpu.read_all(&weights).await?, optimizer.report().await?))
    }

    /// Puts a step's gradients, masks and lists on the GPU.
    async fn upload(&self, gpu: &Gpu, events: &Events, weights: &[View]) -> Result<Vec<Param>> {
        let counts: Vec<_> = events.lists.values().map(|list| [list.len() as u32]).collect();
        let (mut arrays, mut counts) = (Vec::new(), counts.iter());
        for (&tensor, grad) in &events.grads {
            arrays.push((grad.dtype, &grad.values[..]));
            let integers = match events.rows(tensor) {
                Rows::All => vec![],
                Rows::Mask(mask) => vec![mask],
                Rows::List(list) => vec![list, counts.next().expect("there is one for each list")],
            };
            arrays.extend(
                integers.into_iter().map(|values| (Dtype::U32, bytemuck::cast_slice(values))),
            );
        }
        let views =
            gpu.alloc_packed(arrays.iter().map(|(dtype, values)| (*dtype, values.len() as u64)))?;
        write_views(
            gpu,
            &views.iter().zip(arrays.iter().map(|(_, values)| *values)).collect::<Vec<_>>(),
        )
        .await?;

        let mut views = views.into_iter();
        let mut next = || views.next().expect("there is one for each array");
        let param = |&tensor: &usize| {
            let param = Param::new(&self.tensors[tensor].name, weights[tensor].clone(), next());
            match events.rows(tensor) {
                Rows::All => param,
                Rows::Mask(_) => param.mask(next()),
                Rows::List(_) => param.list(next(), next()),
            }
        };
        Ok(events.grads.keys().map(param).collect())
    }

    pub(super) fn run_reference(&self) -> Result<Vec<Vec<f64>>> {
        let mut reference = Reference::new(self.config.clone())?;
        for tensor in &self.tensors {
            reference.set_weights(&tensor.name, &tensor.start.values)?;
        }
        let name = |tensor: &usize| self.tensors[*tensor].name.as_str();
        for (&step, events) in &self.events {
            events
                .remaps
                .iter()
                .try_for_each(|(tensor, sources)| reference.remap(name(tensor), sources))?;
            self.schedule(step, reference.groups_mut());
            reference.step_rows(
                events
                    .grads
                    .iter()
                    .map(|(tensor, grad)| (name(tensor), &grad.values[..], events.rows(*tensor))),
            )?;
        }
        self.tensors.iter().map(|tensor| reference.weights(&tensor.name)).collect()
    }
}
