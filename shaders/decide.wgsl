// Between the passes: total the partial sums, and decide whether the step is taken.

#include "shared/control.wgsl"

// Above this, the squares that a rule forms could overflow.
const LARGEST_NORM = 1e18f;

fn total_of(first: u32, count: u32, thread: u32) -> Sums {
    var own = Sums();
    for (var i = thread; i < count; i += THREADS) {
        own += bitcast<Sums>(table[first + i]);
    }
    return workgroup_total(thread, own);
}

// For clipping by each tensor's norm: one workgroup for each entry.
@compute @workgroup_size(THREADS)
fn total_tensors(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = flat_index(id, grid);
    // No early return: the barriers must be reached whatever a buffer holds.
    let entry = entry_at(min(index, brief().entries - 1u));
    let total = total_of(entry.first_partial, entry.partials, thread);
    if thread == 0u && index < brief().entries {
        table[entry.row + ENTRY_SUMS] = bitcast<vec4u>(total);
    }
}

// PyTorch's GradScaler, with a floor.
fn adapt_loss_scale(overflowed: bool) {
    let scale = extended(status.loss_scale, 0);
    status.clean_steps += 1u;
    if overflowed {
        status.loss_scale = max(status.loss_scale * settings.backoff_factor, settings.min_scale);
        status.clean_steps = 0u;
    } else if status.clean_steps >= settings.growth_interval {
        let grown = narrow(times(scale, extended(settings.growth_factor, 0)));
        status.loss_scale = bitcast<f32>(select(grown, narrow(scale), grown == INFINITY));
        status.clean_steps = 0u;
    }
}

fn judge() {
    status.step_scale = status.loss_scale;
    let overflowed = status.sums[NOT_FINITE] > 0.0;
    status.norm = select(norm_of(status.sums), INFINITY, overflowed);
#if clip
    let after_clipping = min(status.norm, bitcast<u32>(settings.clip));
#else
    let after_clipping = status.norm;
#endif
    status.skipped = u32(status.norm == INFINITY || after_clipping > bitcast<u32>(LARGEST_NORM));
    status.skips = max(status.skips, status.skips + status.skipped);
#if dynamic_scale
    adapt_loss_scale(overflowed);
#endif
}

// In a sharded step this runs twice, and the caller adds up the ranks' sums in between.
@compute @workgroup_size(THREADS)
fn decide(@builtin(local_invocation_index) thread: u32) {
    let first = brief().first_partial;
    let total = total_of(first, brief().first_entry - first, thread);
    if thread == 0u && brief().omits != OMITS_TOTAL {
        status.sums = total;
    }
    if thread == 0u && brief().omits != OMITS_VERDICT {
        judge();
    }
}
