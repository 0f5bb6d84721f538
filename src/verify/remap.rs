//! Remaps or replaces a tensor, and checks its state and its gathered weights.

use super::findings::{Findings, share};
use crate::gpu::view::View;
use crate::optimizer::facade::Optimizer;
use crate::program::state::codec::Codec;
use crate::program::state::q8::{BLOCK, Exact, block_of};
use crate::spec::dtype::Dtype;
use crate::spec::error::Result;
use crate::spec::reference::rows::{gather, weights_row};
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::Scope;

/// Remaps a tensor's state and gathers its weights into a new view, which it returns.
pub async fn remap<R: Rule>(
    optimizer: &mut Optimizer<R>,
    name: &str,
    weights: &View,
    sources: &[u32],
) -> Result<View> {
    let gpu = optimizer.backend.clone();
    let columns = optimizer.config.tensors[optimizer.names.index(name)?].shape.columns();
    let view = gpu.alloc(Dtype::U32, sources.len() as u64)?;
    let gathered = gpu.alloc(weights.dtype, view.len * columns)?;
    gpu.write_u32(&view, sources).await?;
    let mut encoder = gpu.device.create_command_encoder(&Default::default());
    optimizer.record_gather(&mut encoder, &view, columns, weights, &gathered)?;
    optimizer.record_remap(&mut encoder, name, &view)?;
    gpu.guarded("submitting a remap", || gpu.queue.submit([encoder.finish()]))?;
    Ok(gathered)
}

/// Remaps a tensor's state, gathers its weights into a new view, which it returns, and checks both.
///
/// Everything must keep its bits, except `q8` blocks that straddle rows, which may move by one code.
pub async fn audit_remap<R: Rule>(
    optimizer: &mut Optimizer<R>,
    name: &str,
    weights: &View,
    sources: &[u32],
) -> Result<(Findings, View)> {
    let (gpu, tensor) = (optimizer.backend.clone(), optimizer.names.index(name)?);
    let spec = optimizer.config.tensors[tensor].clone();
    let (signature, columns) = (optimizer.config.signature(&spec), spec.shape.columns());
    let (old, old_weights) = (optimizer.read_state(name).await?, gpu.read(weights).await?);
    let gathered = remap(optimizer, name, weights, sources).await?;

    let (mut findings, new) = (Findings::default(), optimizer.read_state(name).await?);
    let expected = gather(
        &old_weights,
        columns as usize,
        sources.iter().map(|&source| weights_row(source)),
        &[0.0],
    );
    let same = bits(&gpu.read(&gathered).await?) == bits(&expected);
    findings.require(same && new.step == old.step, || {
        format!("the gathered weights or the step count of `{name}` differ")
    });

    let codec = &optimizer.rule_of(tensor).codec;
    let starts: Vec<_> =
        signature.per(Scope::Element).map(|moment| vec![moment.start(); BLOCK]).collect();
    let stored_starts = codec.decode(&codec.encode(&starts), 1);
    let of_elements = || {
        new.moments
            .iter()
            .zip(&signature.moments)
            .filter(|(_, moment)| moment.scope == Scope::Element)
    };
    let squares = codec
        .first_square
        .and_then(|square| of_elements().nth(square))
        .map(|(values, _)| &values[..]);
    for (((moment, (scope, index)), old), got) in
        signature.moments.iter().zip(signature.places()).zip(&old.moments).zip(&new.moments)
    {
        let start = if scope == Scope::Element { stored_starts[index][0] } else { moment.start() };
        let expected = match signature.len_per_row(scope, &spec.shape) {
            Some(width) => gather(old, width as usize, sources.iter().copied(), &[start]),
            None => old.clone(),
        };
        let recoded = scope == Scope::Element
            && codec.planes[index].code.is_some()
            && !columns.is_multiple_of(BLOCK as u64);
        let error = match recoded && got.len() == expected.len() {
            true => recoding_error(codec, index, [got, &expected, squares.unwrap_or_default()]),
            false if bits(got) == bits(&expected) => 0.0,
            false => f64::INFINITY,
        };
        findings.state = findings.state.max(error);
        findings
            .require(error <= 1.0, || format!("the remapped {} of `{name}` differs", moment.name));
    }
    Ok((findings, gathered))
}

/// Removes a tensor and adds it again. Its state must be that of a new optimizer, and the others' must not change.
pub async fn audit_replacement<R: Rule>(
    optimizer: &mut Optimizer<R>,
    name: &str,
) -> Result<Findings> {
    let spec = optimizer.config.tensors[optimizer.names.index(name)?].clone();
    let new = optimizer.config.clone().retain(|own| own == name).build_on(&optimizer.backend)?;
    let mut expected = Vec::new();
    for (own, _) in optimizer.config.lens() {
        let source = if own == name { &new } else { &*optimizer };
        expected.push((own.to_owned(), source.read_state(own).await?));
    }
    optimizer.remove_tensor(name)?;
    optimizer.add_tensor(name, spec.shape, spec.group)?;

    let mut findings = Findings::default();
    for (own, expected) in expected {
        let got = optimizer.read_state(&own).await?;
        let same = got.step == expected.step
            && bits(&got.moments.concat()) == bits(&expected.moments.concat());
        findings
            .require(same, || format!("the state of `{own}` is wrong after `{name}` was replaced"));
    }
    Ok(findings)
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// The worst error of a moment that has been encoded again, in codes.
fn recoding_error(codec: &Codec, moment: usize, [got, expected, squares]: [&[f32]; 3]) -> f64 {
    let code = codec.planes[moment].code.expect("the moment is in q8");
    let errors = got.chunks(BLOCK).enumerate().flat_map(|(block, got)| {
        let values = block_of(expected, block);
        let exact = Exact { values, least: values.map(f32::abs), has_gradient: [true; BLOCK] };
        let leeways = code.leeway(&exact, &block_of(squares, block));
        got.iter()
            .zip(leeways)
            .map(|(got, leeway)| share((got - leeway.target).abs().into(), leeway.gap.into()))
    });
    errors.fold(0.0, f64::max)
}
