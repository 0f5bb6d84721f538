// Adam with one second moment for each row.
fn update_line(old: f32, mean_square: f32, h: Hyper) -> f32 {
    return h.beta2.keep * old + h.beta2.gain * mean_square;
}

fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    state.exp_avg = average(state.exp_avg, x.g, h.beta1);
    return x.lr * debiased_ratio(state.exp_avg, x.row, h.beta1, h.beta2, h.eps);
}
