//! Seeded data that looks like a model in the middle of training.

use fastrand::Rng;
use rayon::prelude::*;

use super::parts::{PART, Values, batches};
use crate::gpu::handle::Gpu;
use crate::gpu::view::View;
use crate::program::plan::cut::pieces;
use crate::program::span::{ByRole, Role};
use crate::spec::dtype::Dtype;
use crate::spec::error::Result;
use crate::spec::rule::signature::{MomentKind, Scope, Signature};

fn signed_unit(rng: &mut Rng) -> f32 {
    2.0 * rng.f32() - 1.0
}

/// A power of two from 2⁻⁹ to 2⁻².
fn size(rng: &mut Rng) -> f32 {
    f32::from_bits(rng.u32(118..126) << 23)
}

/// Values in (−¼, ¼) whose sizes spread over several decades, with a few exact zeros.
pub fn random_gradient(len: u64, seed: u64) -> Vec<f32> {
    let mut rng = Rng::with_seed(seed);
    let value = |_| if rng.u8(..) < 4 { 0.0 } else { size(&mut rng) * signed_unit(&mut rng) };
    (0..len).map(value).collect()
}

/// Fills views with [`random_gradient`]s, a few MiB at a time.
pub async fn fill_random(
    gpu: &Gpu,
    views: impl IntoIterator<Item = &View>,
    seed: u64,
) -> Result<()> {
    let mut parts = Vec::new();
    for view in views {
        for range in pieces(0..view.len, PART) {
            parts.push((
                view.slice(range)?,
                seed.wrapping_add(parts.len() as u64).rotate_left(32) ^ seed,
            ));
        }
    }
    for batch in batches(&parts, |(view, _)| view.len) {
        let (views, draws): (Vec<_>, Vec<_>) =
            parts[batch].iter().map(|(view, seed)| (view, (view.len, *seed))).unzip();
        let values: Vec<_> =
            draws.into_par_iter().map(|(len, seed)| random_gradient(len, seed)).collect();
        gpu.write_all(views.into_iter().zip(values)).await?;
    }
    Ok(())
}

/// Weights, gradients and moments of matching sizes, as the views' types round them.
/// The moments come back as they are before they are coded.
pub(super) fn mid_run(signature: &Signature, dtypes: ByRole<Dtype>, len: u64, seed: u64) -> Values {
    let mut rng = Rng::with_seed(seed);
    let sizes: Vec<_> = (0..len).map(|_| size(&mut rng)).collect();
    let views = Role::ALL.map(|role| {
        let dtype = dtypes[role as usize]?;
        let scale = |size: f32| if role == Role::Grad { 2.0 * size } else { 1.0 };
        Some(sizes.iter().map(|&size| dtype.round(scale(size) * signed_unit(&mut rng))).collect())
    });
    let moments = signature.per(Scope::Element).map(|moment| {
        let value = |size: &f32| match moment.kind {
            MomentKind::Normalized | MomentKind::Weights => signed_unit(&mut rng),
            MomentKind::Signed => 0.5 * size * signed_unit(&mut rng),
            MomentKind::Square | MomentKind::Maximum => size * size * (0.5 + rng.f32()),
        };
        sizes.iter().map(value).collect()
    });
    Values { views, moments: moments.collect() }
}
