// RMSProp (Tieleman and Hinton, 2012).
fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    state.square_avg = average(state.square_avg, g * g, h.rho);
    return g / (sqrt(state.square_avg) + h.eps);
}
