// One thread for each bound tensor: count its step, and leave in its entry
// every scalar that the update pass needs.

#include "shared/control.wgsl"

// 1 − eˣ for x ≤ 0. Near zero the subtraction would cancel, so use the series.
fn one_minus_exp(x: f32) -> f32 {
    var series = 1.0;
#for n in range(10, 1, -1)
    series = 1.0 + series * x * (1.0 / {{ n }}.0);
#endfor
    return select(1.0 - exp(max(x, -80.0)), -x * series, x > -1.0);
}

// Turns (β, 1 − β, ln β) into the four fields of a `Decay`.
fn decay_at(decay: vec4f, t: u32) -> vec4f {
    let debias = 1.0 / one_minus_exp(f32(t) * decay.z);
    return vec4f(decay.xy, debias, sqrt(debias));
}

// Pairing lowers the noise of q8 averages that move by a code or more in a step.
// A slower average remembers its last rounding, and pairing would bias it.
fn pairs_noise(group: Group) -> bool {
    var gain = 1.0;
#for constant in constants
#if constant.type == "Decay"
    gain = min(gain, group.constants[{{ loop.index0 }}].y);
#endif
#endfor
    return gain >= 0.04;
}

// Unscaling and clipping by norm, as one factor.
fn gradient_factor(entry: Entry) -> Extended {
    let unscale = over(extended(1.0, 0), gradient_scale());
#if clip in ["clip_norm", "clip_tensor_norm"]
#if clip == "clip_norm"
    let norm = bitcast<f32>(status.norm) + 1e-6;
#else
    let norm = bitcast<f32>(norm_of(bitcast<Sums>(table[entry.row + ENTRY_SUMS]))) + 1e-6;
#endif
    if norm > settings.clip {
        return times(unscale, over(extended(settings.clip, 0), extended(norm, 0)));
    }
#endif
    return unscale;
}

@compute @workgroup_size(THREADS)
fn prepare(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = flat_index(id, grid) * THREADS + thread;
    let stepping = brief().omits != OMITS_STEP;
    if index == 0u {
        status.steps += u32(stepping);
    }
    if index >= brief().entries {
        return;
    }
    let entry = entry_at(index);
    let before = counters[entry.tensor];
    let group = settings.groups[before.group];
    let applies = stepping && !bool(status.skipped) && !bool(group.frozen);
    // The count stops at its largest value.
    let t = max(before.step, before.step + u32(applies));
    counters[entry.tensor].step = t;
    counters[entry.tensor].average_started = before.average_started | u32(entry.has_average);

    let flags = u32(applies) * APPLIES + before.average_started * AVERAGE_STARTED + u32(stepping) * ZERO_GRAD;
    table[entry.row + ENTRY_MODE] = vec4u(flags, before.noise_key, t, u32(pairs_noise(group)));
    if !applies {
        return;
    }
    table[entry.row + ENTRY_GRADIENT] = vec4u(factors(gradient_factor(entry)), group.sign, bitcast<u32>(settings.clip));
    table[entry.row + ENTRY_RATES] = bitcast<vec4u>(vec4f(group.lr, group.l2, group.decoupled, settings.average_gain));
#for constant in constants
#set given = "group.constants[%d]" | format(loop.index0)
    table[entry.row + ENTRY_CONSTANTS + {{ loop.index0 }}u] = bitcast<vec4u>({{ "decay_at(%s, t)" | format(given) if constant.type == "Decay" else given }});
#endfor
}
