// One thread for each bound tensor counts its step, and leaves in the table
// every scalar that the later kernels need.

// Adds the bias correction at step `t`.
fn corrected(decay: Decay, t: f32) -> Decay {
    let debias = 1.0 / one_minus_exp(t * decay.log);
    return Decay(decay.keep, decay.gain, decay.log, debias, sqrt(debias));
}

// Unscaling and clipping by norm, as one factor.
fn gradient_factor(tensor: Tensor) -> Extended {
    let unscale = over(extended(1.0, 0), gradient_scale());
    if CLIP == CLIP_NORM {
        return times(unscale, clip_factor(status.norm));
    } else if CLIP == CLIP_TENSOR_NORM {
        return times(unscale, clip_factor(table[tensor.gradient_norm]));
    }
    return unscale;
}

fn set_gradient_factor(params: ptr<function, StepParams>, factor: Extended, sign: f32) {
    // Near the ends of f32's range, it is applied in two halves.
    let exponent = select(0, factor.exponent / 2, abs(factor.exponent) > 60);
    params.prescale = bitcast<f32>(to_bits(Extended(1.0, exponent)));
    params.factor = sign * bitcast<f32>(to_bits(Extended(factor.digits, factor.exponent - exponent)));
}

// Whether the measure pass's sums over rows and columns, times the factor, are those of the gradient that the rule sees.
fn measured_lines_serve(params: StepParams) -> bool {
    let linear = CHECKED && CLIP != CLIP_VALUE && params.l2 == 0.0;
    let in_range = status.sums[SMALL] == 0.0 && status.sums[LARGE] == 0.0;
    return linear && in_range && params.prescale == 1.0 && abs(params.factor) <= 1.0;
}

// The mix of `p + mix·(z − p)` that takes the weights to evaluation or back, if they are not there yet.
fn switch_mode(counter: ptr<function, Counter>, wanted: f32) -> f32 {
    let present = counter.evaluation_mix;
    if (present == 0.0) == (wanted == 0.0) {
        return 0.0;
    }
    counter.evaluation_mix = wanted;
    return select(present / (present - 1.0), wanted, present == 0.0);
}

@compute @workgroup_size(THREADS)
fn prepare_tensors(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let dispatch = dispatch_params();
    let index = flat_index(id, grid) * THREADS + thread;
    if index == 0u && (dispatch.flags & ENDS_STEP) != 0u {
        status.steps += 1u;
    }
    if index >= dispatch.count {
        return;
    }
    let tensor = load_tensor(item_of(dispatch, index));
    let options = load_options(0u);
    let group_at = OPTIONS_WORDS + tensor.group * options.group_words;
    let group = load_group(group_at);
    var counter = counters[tensor.counter];
    if (dispatch.flags & COUNTS_REMAP) != 0u {
        // After a remap that never ran, the count stays behind for good.
        counters[tensor.counter].remaps += u32(counter.remaps == tensor.remaps);
        return;
    }

    let stepping = (dispatch.flags & STEPS) != 0u;
    let previous = load_step_params(tensor.step_params);
    let measuring = load_header(0u).measuring;
    // Each of these means that an encoder was dropped, or submitted out of order.
    let undecided = CHECKED && status.skip_reason != SKIP_NOT_MEASURED
        && (measuring != status.decided || measuring == previous.applied);
    let misordered = counter.remaps != tensor.remaps || (stepping && (undecided || counter.evaluation_mix != 0.0));
    if misordered {
        status.misordered = 1u;
    }

    var params: StepParams;
    params.follows = stepping && status.skipped == 0u && !misordered;
    params.applies = params.follows && tensor.has_grad && !group.frozen;
    params.zeroes_grad = stepping;
    params.average_started = counter.average_started != 0u;
    params.refreshes = !stepping || !previous.has_run;
    params.applied = select(previous.applied, measuring, stepping && !misordered);
    params.has_run = true;
    params.average_gain = options.average_gain;
    params.noise_key = tensor.noise_key;
    counter.average_started |= u32(tensor.has_average);
    if (dispatch.flags & (TO_EVAL_MODE | TO_TRAIN_MODE)) != 0u && !misordered {
        params.mix = switch_mode(&counter, select(0.0, group.evaluation_mix, (dispatch.flags & TO_EVAL_MODE) != 0u));
    }

    if params.applies {
        // The count stops at its largest value.
        counter.step = max(counter.step, counter.step + 1u);
        set_gradient_factor(&params, gradient_factor(tensor), group.sign);
        params.bound = options.clip;
        params.l2 = group.l2;
        params.decoupled = group.decoupled;
        params.pairs_noise = group.pairs_noise;
        params.sums_lines_again = !measured_lines_serve(params);

        var h = load_constants(group_at + GROUP_WORDS, f32(counter.step));
        h.lr = group.lr;
        h.len = tensor.len;
        counter.state = prepare_rule(&h, counter.state);
        store_hyper(tensor.step_params + STEP_PARAMS_WORDS, h);
    }
    params.step = counter.step;
    store_step_params(tensor.step_params, params);
    counters[tensor.counter] = counter;
}
