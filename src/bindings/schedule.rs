//! Plans a pass over the bound tensors.

use std::collections::BTreeMap;

use super::check::Entry;
use crate::kernels::{Blueprint, Pass, Shape, Slots};
use crate::plan::{Dispatch, Geometry, Piece, plan};
use crate::state::State;
use crate::view::{ByRole, Role};

/// One dispatch of a pass.
pub(super) struct Sweep {
    pub shape: Shape,
    pub geometry: Geometry,
    pub dispatch: Dispatch,
}

/// Tensors of the same types are planned together. The measure pass binds only
/// gradients, so it often needs fewer dispatches than the update.
pub(super) fn schedule(
    pass: Pass,
    entries: &[Entry],
    blueprint: &Blueprint,
    state: &State,
) -> Vec<Sweep> {
    let mut runs: BTreeMap<_, Vec<Piece>> = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate() {
        let spans = touched_by(pass, entry.spans);
        let whole = Piece { entry: index, first: 0, len: entry.len, spans, shard: 0, state: 0 };
        let alike = runs.entry(touched_by(pass, entry.dtypes)).or_default();
        match pass {
            Pass::Measure => alike.push(whole),
            Pass::Update => {
                alike.extend(state.segments(entry.tensor, 0..entry.len).map(|segment| Piece {
                    shard: segment.shard,
                    state: segment.in_shard,
                    ..whole.part(segment.in_tensor, segment.len)
                }))
            }
        }
    }
    let (mut sweeps, array_slots) = (Vec::new(), blueprint.array_slots() as usize);
    for (dtypes, runs) in runs {
        let geometry = blueprint.geometry(pass, &dtypes);
        sweeps.extend(plan(runs, &geometry).into_iter().map(|dispatch| {
            let slots = slots_of(&dispatch, array_slots);

            Sweep { shape: Shape { pass, dtypes, wide: dispatch.wide, slots }, geometry, dispatch }
        }));
    }
    sweeps
}

/// An array is worth its indirection only where some role has several slots to choose from.
fn slots_of(dispatch: &Dispatch, array_slots: usize) -> Slots {
    let roles: Vec<_> = dispatch.windows.iter().map(|window| window.roles).collect();
    let places: u32 = roles.iter().map(|roles| roles.count_ones()).sum();
    let chooses = places > roles.iter().fold(0, |all, roles| all | roles).count_ones();
    if chooses && roles.len() <= array_slots { Slots::Array } else { Slots::Listed(roles) }
}

fn touched_by<T: Copy>(pass: Pass, values: ByRole<T>) -> ByRole<T> {
    Role::ALL
        .map(|role| values[role as usize].filter(|_| pass == Pass::Update || role == Role::Grad))
}
