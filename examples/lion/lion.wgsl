// Lion (Chen et al., 2023).
fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    let d = sign(average(state.exp_avg, g, h.beta1));
    state.exp_avg = average(state.exp_avg, g, h.beta2);
    return d;
}
