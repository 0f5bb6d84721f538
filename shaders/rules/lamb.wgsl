// LAMB (You et al., 2020): Adam's direction, scaled to the norm of the tensor's weights.
fn lamb_direction(x: Element, state: State, h: Hyper) -> vec4f {
    return debiased_ratio(state.exp_avg, state.exp_avg_sq, h.beta1, h.beta2, h.eps) + x.decay;
}

fn reduce(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    *state = State(average(state.exp_avg, x.g, h.beta1), average(state.exp_avg_sq, x.g * x.g, h.beta2));
    return lamb_direction(x, *state, h);
}

fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let trust = select(1.0, x.weight_norm / x.norm, x.norm > 0.0 && x.weight_norm > 0.0);
    return x.lr * (trust * lamb_direction(x, *state, h));
}
