// What the small kernels between the two passes have in common.

#include "formats/bits.wgsl"
#include "shared/table.wgsl"
#include "shared/settings.wgsl"
#include "shared/sums.wgsl"
#include "shared/extended.wgsl"

struct Status {
    loss_scale: f32,   // for the next backward pass; callers bind this
    clean_steps: u32,
    skips: u32,
    skipped: u32,
    sums: Sums,
    norm: u32,         // as bits, since it can be infinite
    step_scale: f32,   // the loss scale that this step's gradients carry
    steps: u32,        // taken or skipped
}

struct Counter {
    step: u32,
    average_started: u32,
    noise_key: u32,
    group: u32,
}

@group(0) @binding(2) var<storage, read_write> status: Status;
@group(0) @binding(3) var<storage, read_write> counters: array<Counter>;

// It is in the table and not in `launch`, because lavapipe 22.3 compiles a kernel
// again at every dispatch when a uniform steers enough of it.
struct Brief {
    first_entry: u32,
    entries: u32,
    first_partial: u32,  // the partial sums run from here to the first entry
    omits: u32,
}

const OMITS_TOTAL = 1u;
const OMITS_VERDICT = 2u;
const OMITS_STEP = 3u;

fn brief() -> Brief {
    let row = table[launch.first];
    return Brief(row.x, row.y, row.z, row.w);
}

struct Entry {
    row: u32,
    tensor: u32,
    first_partial: u32,
    partials: u32,
    has_average: bool,
}

fn entry_at(index: u32) -> Entry {
    let row = brief().first_entry + index * ENTRY_ROWS;
    let head = table[row];
    return Entry(row, head.x, head.y, head.z, bool(head.w));
}

// What the stored gradients must be divided by.
fn gradient_scale() -> Extended {
    return times(extended(status.step_scale, 0), extended(settings.grad_divisor, 0));
}

// The bits of the norm of the unscaled gradients.
fn norm_of(sums: Sums) -> u32 {
    let top = select(select(SMALL, ORDINARY, sums[ORDINARY] > 0.0), LARGE, sums[LARGE] > 0.0);
    var squares = sums[top];
    if top != SMALL {
        squares += bitcast<f32>(narrow(extended(sums[top - 1u], -2 * SPREAD)));
    }
    return narrow(over(extended(sqrt(squares), SPREAD * (i32(top) - 1)), gradient_scale()));
}
