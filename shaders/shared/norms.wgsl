// From partial sums to norms, for the small kernels between the passes.

// Thread 0 gets the total of `count` partial sums, `stride` words apart.
fn total_of(first: u32, count: u32, stride: u32, thread: u32) -> Sums {
    var own = Sums();
    for (var i = thread; i < count; i += THREADS) {
        own += load_partial(first + i * stride).sums;
    }
    return workgroup_total(thread, own);
}

// The root of a sum of squares.
fn root_of(sums: Sums) -> Extended {
    let top = select(select(SMALL, ORDINARY, sums[ORDINARY] > 0.0), LARGE, sums[LARGE] > 0.0);
    var squares = sums[top];
    if top != SMALL {
        squares += bitcast<f32>(to_bits(extended(sums[top - 1u], -2 * SPREAD)));
    }
    return extended(sqrt(squares), SPREAD * (i32(top) - 1));
}

// What the stored gradients must be divided by.
fn gradient_scale() -> Extended {
    return times(extended(status.step_scale, 0), extended(load_options(0u).grad_divisor, 0));
}

// The bits of the norm of the unscaled gradients.
fn gradient_norm(sums: Sums) -> u32 {
    return select(to_bits(over(root_of(sums), gradient_scale())), INFINITY, sums[NOT_FINITE] > 0.0);
}

// PyTorch's `clip_grad_norm_`, from the bits of a finite norm.
fn clip_factor(norm: u32) -> Extended {
    let padded = bitcast<f32>(norm) + 1e-6;
    let threshold = load_options(0u).clip;
    if padded > threshold {
        return over(extended(threshold, 0), extended(padded, 0));
    }
    return extended(1.0, 0);
}
