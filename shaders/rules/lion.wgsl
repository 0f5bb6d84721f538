// Lion (Chen et al., 2023).
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let d = sign(average(state.exp_avg, x.g, h.beta1));
    state.exp_avg = average(state.exp_avg, x.g, h.beta2);
    return x.lr * d;
}
