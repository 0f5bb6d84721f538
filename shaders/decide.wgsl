// Between the passes: one workgroup totals the partial sums, and decides whether the step is taken.
//
// A step over several `Bindings` runs this once for each to add up their sums, and once to decide.

// Above this, the squares that a rule forms could overflow.
const LARGEST_NORM = 1e18f;

// Marks this table as measured, and returns what is wrong with its lists of rows.
fn close_header() -> u32 {
    var header = load_header(0u);
    header.measuring = status.measuring;
    let fault = max(max(header.repeated_row, header.row_out_of_range), header.count_too_large);
    header.repeated_row = 0u;
    header.row_out_of_range = 0u;
    header.count_too_large = 0u;
    header.checks += 1u;
    store_header(0u, header);
    return fault;
}

fn add_part(sums: Sums, is_first: bool) {
    if is_first {
        status.sums = Sums();
        status.measured_parts = 0u;
        status.list_fault = 0u;
        status.measuring += 1u;
        status.restarts = load_options(0u).restarts;
    }
    status.sums += sums;
    status.measured_parts += 1u;
    status.list_fault = max(status.list_fault, close_header());
    if status.list_fault != 0u {
        // Only the sums reach the other ranks of a sharded step, and this makes them skip too.
        status.sums[LARGE] = 0x1p100f;
    }
}

// PyTorch's GradScaler, with a floor.
fn adapt_loss_scale(options: Options, overflowed: bool) {
    let scale = extended(status.loss_scale, 0);
    status.clean_steps += 1u;
    if overflowed {
        status.loss_scale = max(status.loss_scale * options.backoff_factor, options.min_scale);
        status.clean_steps = 0u;
    } else if status.clean_steps >= options.growth_interval {
        let grown = to_bits(times(scale, extended(options.growth_factor, 0)));
        status.loss_scale = bitcast<f32>(select(grown, to_bits(scale), grown == INFINITY));
        status.clean_steps = 0u;
    }
}

fn skip_reason(options: Options) -> u32 {
    let after_clipping = select(status.norm, min(status.norm, bitcast<u32>(options.clip)), CLIP != CLIP_NOTHING);
    if status.measured_parts != options.parts || status.restarts != options.restarts {
        return SKIP_NOT_MEASURED;
    } else if status.list_fault != 0u {
        return status.list_fault;
    } else if status.overflowed != 0u {
        return SKIP_NON_FINITE;
    } else if status.norm == INFINITY || after_clipping > bitcast<u32>(LARGEST_NORM) {
        return SKIP_NORM_TOO_LARGE;
    }
    return 0u;
}

fn decide_step() {
    let options = load_options(0u);
    status.step_scale = status.loss_scale;
    status.overflowed = u32(status.sums[NOT_FINITE] > 0.0);
    status.norm = select(gradient_norm(status.sums), INFINITY, status.list_fault != 0u);
    status.skip_reason = skip_reason(options);
    status.skipped = u32(status.skip_reason != 0u);
    status.skips = max(status.skips, status.skips + status.skipped);
    status.consecutive_skips = status.skipped * max(status.consecutive_skips, status.consecutive_skips + 1u);
    status.clip_factor = 1.0;
    if CLIP == CLIP_NORM && status.skipped == 0u {
        status.clip_factor = bitcast<f32>(to_bits(clip_factor(status.norm)));
    }
    if DYNAMIC_SCALE && status.skip_reason != SKIP_NOT_MEASURED {
        adapt_loss_scale(options, (status.overflowed | status.partner_overflowed) != 0u);
    }
    status.partner_overflowed = 0u;
    status.measured_parts = 0u;
    status.decided = status.measuring;
}

@compute @workgroup_size(THREADS)
fn decide(@builtin(local_invocation_index) thread: u32) {
    let params = dispatch_params();
    let total = total_of(params.items, params.count, PARTIAL_WORDS, thread);
    if thread != 0u {
        return;
    }
    if (params.flags & (FIRST_PART | LATER_PART)) != 0u {
        add_part(total, (params.flags & FIRST_PART) != 0u);
    }
    if (params.flags & ENDS_STEP) != 0u {
        status.steps += 1u;
        if CHECKED {
            decide_step();
        }
    }
}
