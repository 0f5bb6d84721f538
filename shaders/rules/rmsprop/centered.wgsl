// Centred RMSProp (Graves, 2013) divides by the standard deviation.
fn rmsprop_variance(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    state.square_avg = average(state.square_avg, g * g, h.rho);
    state.grad_avg = average(state.grad_avg, g, h.rho);
    return max(state.square_avg - state.grad_avg * state.grad_avg, vec4f());
}
